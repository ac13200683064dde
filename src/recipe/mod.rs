//! Recipes: how each target is built.
