//! Run-time switches: environment variables that choose between an engine's paths.

pub mod audit;
mod condition;
pub mod cover;
mod declaration;
pub mod explain;
pub mod matrix;
mod model;
pub mod reference;
mod tolerance;
mod validate;
mod value;

pub use condition::{Condition, Machine, fits};
pub use declaration::{Kind, Switch};
pub use model::{Env, Model, Origin, Setting, names, spell};
pub use tolerance::{Budget, Promise, Tolerance};
pub use validate::validate;
pub use value::Value;
