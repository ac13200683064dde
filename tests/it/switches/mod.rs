//! Switches, gates, `ab`, `bisect` and `impact`.

#[cfg(unix)]
mod ab;
mod audit;
#[cfg(unix)]
mod bisect;
mod cover;
mod explain;
#[cfg(unix)]
mod gates;
mod impact;
mod logits;
mod matrix;
#[cfg(unix)]
mod planted;

use crate::common::{Sandbox, diff};

/// A set with the patches `k1` (lossy), `mm` (diff) and `al` (speed). `top` goes before the tables.
fn set_with(top: &str, switches: &str) -> Sandbox {
    let sandbox = Sandbox::with_empty_set();
    sandbox.edit_manifest("format = 1\n", &format!("format = 1\n{top}\n"));
    for (id, kind) in [("k1", "speed/lossy"), ("mm", "speed/diff"), ("al", "speed")] {
        sandbox.add_patch(
            id,
            diff(&format!("{id}.c"), "", "int x;\n"),
            &format!("type = \"{kind}\"\n"),
        );
    }
    sandbox.extend_manifest(switches);
    sandbox
}

/// One switch of each sort.
fn typical_set() -> Sandbox {
    set_with(
        "master-switch = \"LF_ALL\"\nremoved-switches = { LF_TURBO = \"it is always on\" }",
        r#"
[[switch]]
name = "LF_KEEP"
patch = "k1"
kind = "int"
min = 0
max = 256
try = [0, 128]
default = 64
matters-when = { switch = { LF_BLAS = "fp8" } }

[[switch]]
name = "LF_BLAS"
patch = "k1"
summary = "Prefill in fp8 | f16 <b>"
values = ["fp8", "f16", "0"]
off = "0"
default = [{ when = { gpu = ["gfx12*", "sm_90"] }, value = "fp8" }, { value = "0" }]
forbid = [{ values = ["fp8"], when = { gpu = "gfx1151" } }]
renamed-from = ["LF_GEMM"]

[[switch]]
name = "LF_MMVK"
patch = "mm"
off = "0"
default = [{ when = { switch = { LF_BLAS = "on" } }, value = "1" }, { when = { os = ["windows"] }, value = "1" }, { value = "0" }]
matters-when = { gpu = "*" }

[[switch]]
name = "LF_ALIGN"
patch = "al"
kind = "bool"
off = "0"
default = true
matters-when = { argument = "--spec-type draft" }
forbid = [{ when = { switch = { LF_BLAS = "f16" } } }]
"#,
    )
}

/// Seeded noise.
struct Noise(u64);

impl Noise {
    fn uniform(&mut self) -> f64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        ((self.0 >> 11) as f64 + 0.5) / (1_u64 << 53) as f64
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}
