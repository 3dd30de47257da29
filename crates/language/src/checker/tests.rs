use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn graded(check: Value, row: Value, replies: &[&str]) -> Vec<Grade> {
    let rows: Vec<Value> = (0..10).map(|at| json!({"prompt": at.to_string()})).collect();
    let rows: Vec<Value> = rows
        .iter()
        .map(|own| {
            own.as_object().into_iter().chain(row.as_object()).flatten().map(|(k, v)| (k.clone(), v.clone())).collect()
        })
        .collect();
    let task =
        json!({"name": "", "folder": "", "model": "", "data": rows, "check": check, "min_tokens": 0, "chat": true});
    let task: Task = serde_json::from_value(task).unwrap();
    let data = Dataset::load(&task, 0).unwrap();
    validate(&task, &data).unwrap();
    let monitor = Monitor::default();
    let samples: Vec<Sample> =
        replies.iter().map(|text| Sample { row: &data.training[0], text, tokens: &[], earlier: &[] }).collect();
    Checker::new(task.parts().unwrap(), &task, &data, None, &Arc::default(), &monitor)
        .unwrap()
        .grade(&samples, &monitor)
        .unwrap()
}

#[track_caller]
fn assert_scores(check: Value, row: Value, expected: &[(&str, f64)]) {
    let replies: Vec<&str> = expected.iter().map(|own| own.0).collect();
    for (grade, (reply, score)) in graded(check, row, &replies).iter().zip(expected) {
        assert!((grade.score.unwrap() - score).abs() < 1e-9, "{reply:?}: {grade:?}");
    }
}

#[test]
fn a_choice_must_be_the_only_one_named() {
    let check = json!({"kind": "choice", "choices": ["spam", "not spam", "unsure"]});
    let replies = [("It is NOT spam.", 1.0), ("spam", 0.0), ("spam, not spam", 0.0), ("not spammy", 0.0), ("", 0.0)];
    assert_scores(check, json!({"answer": "Not spam"}), &replies);
    let letters = json!({"answer": "B", "choices": "[\"A\", \"B\"]"});
    assert_scores(json!("choice"), letters, &[("B is a fine one", 1.0), ("b", 1.0), ("A or B", 0.0), ("Both", 0.0)]);
}

#[test]
fn f1_takes_the_best_of_several_answers() {
    let replies = [("The Eiffel tower!", 1.0), ("tower", 2.0 / 3.0), ("iron iron lady", 0.8), ("", 0.0)];
    for row in
        [json!({"answer": ["Eiffel Tower", "iron lady"]}), json!({"answers": {"text": ["Eiffel Tower", "iron lady"]}})]
    {
        assert_scores(json!("f1"), row, &replies);
    }
}

#[test]
fn json_is_judged_by_schema_and_field_by_field() {
    let schema = json!({"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}});
    let replies = [("```json\n{\"age\": 3}\n```", 1.0), ("{\"age\": \"3\"}", 0.0), ("{\"age\": 3} and more", 0.0)];
    assert_scores(json!({"kind": "json", "schema": schema}), json!({}), &replies);
    let row = json!({"answer": {"age": 3, "home": {"city": "Oslo"}}});
    let replies = [r#"{"home": {"city": "Oslo"}, "age": 3.0}"#, r#"{"age": 3, "home.city": "Oslo"}"#, r#"{"age": 4}"#];
    assert_scores(json!("fields"), row.clone(), &[(replies[0], 1.0), (replies[1], 1.0 / 3.0), (replies[2], 0.0)]);
    assert_eq!(graded(json!("fields"), row, &replies)[2].feedback, "`age` is wrong. `home.city` is missing.");
}

#[test]
fn constraints_come_from_the_table_and_the_row() {
    let check = json!({"kind": "constraints", "max_words": 4, "max_sentences": 1, "case": "lower"});
    let row = json!({"Constraints": {"include": ["cat"], "exclude": "dog", "bullets": null}});
    let replies = [("a cat sat.", 1.0), ("A category. Of dogs", 0.4), ("dog dog dog dog cat", 0.6), (" ", 0.0)];
    assert_scores(check, row, &replies);
}

#[test]
fn parts_are_weighed_behind_their_gates_and_kept_apart() {
    let check = json!([
        {"kind": "number", "weight": 3, "extract": "<a>(.*?)</a>"},
        {"kind": "constraints", "max_words": 1},
        {"kind": "pattern", "pattern": "</a>$", "gate": true},
        {"kind": "pattern", "pattern": "(?i)sorry", "weight": -2},
    ]);
    let row = json!({"answer": "so <a>12</a>"});
    let replies =
        [("<a>12</a>", 1.0), ("5 <a>12</a>", 0.75), ("<a>5</a>", 0.25), ("Sorry<a>12</a>", 0.5), ("<a>12</a>.", 0.0)];
    assert_scores(check.clone(), row.clone(), &replies);
    assert_eq!(graded(check, row, &["<a>12</a>."])[0].parts, [1.0, 1.0, 0.0, 0.0].map(Some));
}

#[test]
fn failing_a_gate_never_beats_a_negative_score() {
    let check = json!(["exact", {"kind": "pattern", "pattern": "x", "weight": -1}, {"kind": "pattern", "pattern": "^a", "gate": true}]);
    assert_scores(check, json!({"answer": "a"}), &[("ax", -1.0), ("b", -1.0), ("a", 1.0)]);
}

#[test]
fn test_runners_summaries_are_read() {
    for (output, share) in [
        ("9 passed\n== 1 failed, 2 passed, 1 error in 0.1s ==", Some(0.5)),
        ("test result: FAILED. 3 passed; 1 failed; 0 ignored", Some(0.75)),
        ("1..4\nok 1\nnot ok 2\nokay", Some(0.25)),
        ("no tests ran", None),
    ] {
        assert_eq!(command::share_passed(output), share, "{output}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn any_reply_scores_from_0_to_1(reply in r#"(```|json|\n|İ|ß|[-{}\[\]":,.1a 字]){0,16}"#) {
        let check = json!(["exact", "number", "f1", "fields", "json", {"kind": "choice", "choices": ["1", "İß", "字"]},
            {"kind": "constraints", "include": ["İ"], "max_sentences": 1}]);
        let score = graded(check, json!({"answer": "1"}), &[&reply])[0].score.unwrap();
        prop_assert!((0.0..=1.0).contains(&score));
    }
}
