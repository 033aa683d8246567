use itertools::Itertools;
use proptest::prelude::*;
use shardmap::engine::{
    Span,
    ranges::{Shard, parse_shards},
};

use crate::seeded;

#[test]
fn an_error_names_the_line_the_entry_and_the_cause() {
    for (text, message) in [
        ("a:0", r#"line 1: "a:0": expected id:start:end"#),
        ("a:0:1\r\n\r\nb:x:1", r#"line 3: "b:x:1": start is not a 64-bit integer"#),
        (
            "a:0:9223372036854775808",
            r#"line 1: "a:0:9223372036854775808": end is not a 64-bit integer"#,
        ),
        (":0:1", r#"line 1: ":0:1": the id must start with a letter or digit"#),
        ("#b:5:20", r##"line 1: "#b:5:20": the id must start with a letter or digit"##),
        ("a:0:1,b:2:3", r#"line 1: "a:0:1,b:2:3": end is not a 64-bit integer"#),
        ("a:2:1", r#"line 1: "a:2:1": start is above end"#),
        ("a:0:1\na:2:3", r#"line 2: "a:2:3": an earlier shard has the same id"#),
        ("\u{1b}[2J", r#"line 1: "\u{1b}[2J": expected id:start:end"#),
    ] {
        assert_eq!(parse_shards(text).unwrap_err().to_string(), message);
    }
    assert!(parse_shards(&"é".repeat(100_000)).unwrap_err().to_string().len() < 300);
}

#[test]
fn a_byte_order_mark_is_not_part_of_the_first_id() {
    assert_eq!(parse_shards("\u{feff}a:0:1\r\n").unwrap(), [Shard::new("a", Span::new(0, 1))]);
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_shard_survives_its_text_form(id in "[a-zé0-9][a-z#-]{0,7}", a: i64, b: i64) {
        let shard = Shard::new(id, Span::new(a.min(b), a.max(b)));
        prop_assert_eq!(shard.to_string().parse(), Ok(shard));
    }

    #[test]
    fn any_text_is_refused_or_read_as_valid_shards(
        text in prop_oneof![".{0,40}", r"([ab:é]{0,2}:[-+]?[0-9]{0,3}:-?[0-9]{0,20}[ \r\n]){0,3}"],
    ) {
        match parse_shards(&text) {
            Ok(shards) => {
                prop_assert!(shards.iter().all(|shard| shard.span.size() > 0));
                prop_assert_eq!(parse_shards(&shards.iter().join("\n")), Ok(shards));
            }
            Err(error) => prop_assert!(error.to_string().starts_with("line ")),
        }
    }
}
