//! The rows that `matrix` lists.

use super::{set_with, typical_set};

#[test]
fn rows_obey_the_constraints_and_carry_their_promise() {
    insta::assert_snapshot!(typical_set().ok(&["matrix", "--target", "sm_90", "--os", "linux"]));
}

#[test]
fn a_value_that_the_gpu_lacks_is_in_no_row() {
    let output = typical_set()
        .ok(&["matrix", "--target", "gfx1151"])
        .says("LF_BLAS=f16");
    assert!(!output.stdout.contains("fp8"), "{output}");
}

#[test]
fn twelve_switches_take_few_rows_and_the_shards_share_them_all() {
    let switch = |number| {
        format!("[[switch]]\nname = \"S{number}\"\npatch = \"al\"\noff = 0\ndefault = 1\n")
    };
    let sandbox = set_with("", &(0..12).map(switch).collect::<String>());
    let rows = |shard: &str| {
        sandbox.ok(&["matrix", "--json", "--shard", shard]).json()["rows"]
            .as_array()
            .unwrap()
            .clone()
    };
    let all = rows("1/1");
    let count = |part: &str| all.iter().filter(|row| row["part"] == part).count();
    assert_eq!(
        ["defaults", "all-off", "alone", "flipped"].map(count),
        [1, 1, 12, 12]
    );
    assert!((4..=10).contains(&count("pairwise")));
    assert_eq!(
        all[1]["env"].as_object().unwrap().len(),
        12,
        "with no master, all off names each"
    );

    let shared = ["1/3", "2/3", "3/3"].map(rows).concat();
    assert!(shared.len() == all.len() && all.iter().all(|row| shared.contains(row)));
    for shard in ["0/3", "4/3", "3"] {
        sandbox
            .run(&["matrix", "--shard", shard])
            .exits(2)
            .says("I from 1 to N");
    }
}

#[test]
fn a_mask_is_tried_bit_by_bit() {
    let sandbox = set_with(
        "",
        "[[switch]]\nname = \"M\"\nkind = \"mask\"\nmax = 0x5\noff = 0\ndefault = \"0x5\"\n",
    );
    let rows = sandbox.ok(&["matrix", "--json"]).json();
    let values: Vec<_> = rows["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["env"]["M"].as_str())
        .collect();
    assert_eq!(values, [None, Some("0"), Some("1"), Some("4")]);
}
