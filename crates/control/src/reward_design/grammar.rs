//! The formulas that a model is held to, where it can be.
//!
//! Every one parses and is finite. A small model mostly copies a formula that it was shown, or pays for something that
//! never changes. So the first term must be of a quantity that varies, in a form and sign that no trial began with.

use std::collections::HashSet;

use rlsmith_chat::Grammar;

const WEIGHTS: [&str; 11] = ["0.001", "0.003", "0.01", "0.03", "0.1", "0.3", "0.5", "1", "2", "5", "10"];

fn first_factors(name: &str) -> [String; 5] {
    [
        format!("potential({name})"),
        format!("potential(abs({name}))"),
        format!("({name} - prev({name}))"),
        format!("(abs({name}) - prev(abs({name})))"),
        format!("abs({name})"),
    ]
}

/// Whether it is taken away, and what its weight multiplies.
fn first_term(formula: &str) -> Option<(bool, &str)> {
    let (weight, factor) = formula.lines().find_map(|line| line.strip_prefix("hint = "))?.split_once(" * ")?;
    Some((weight.starts_with('-'), factor))
}

/// If no such first term is left, any weighted factor will do.
pub(super) fn for_new_formula(
    names: &[String],
    varying: &[String],
    tried: impl Iterator<Item = impl AsRef<str>>,
) -> Grammar {
    let tried: Vec<_> = tried.collect();
    let taken: HashSet<_> = tried.iter().filter_map(|formula| first_term(formula.as_ref())).collect();
    let with_sign = |is_negative: bool| {
        let factors = varying.iter().flat_map(|name| first_factors(name));
        let left: Vec<String> = factors.filter(|factor| !taken.contains(&(is_negative, factor))).collect();
        let sign = if is_negative { r#""-" "# } else { "" };
        (!left.is_empty()).then(|| format!(r#"{sign}weight " * " {}"#, Grammar::one_of(left)))
    };
    let firsts: Vec<String> = [false, true].into_iter().filter_map(with_sign).collect();
    let whole = r#""```\ntask = reward\nhint = " first "\n" ("extra = " term ("more = " term)?)? "```""#;
    let first = if firsts.is_empty() { r#""-"? weight " * " factor"#.into() } else { firsts.join(" | ") };
    Grammar::new(whole)
            .with("first", first)
            .with("term", r#""-"? weight " * " factor (" * " factor)? "\n""#)
            .with("weight", Grammar::one_of(WEIGHTS))
            .with("factor", r#"value | "potential(" "-"? value ")" | "(prev(" name ") - " name ")" | "(" value (" < " | " > ") number ")""#)
            .with("value", r#"name | ("abs(" | "tanh(") sum ")" | ("hypot(" | "min(" | "max(") sum ", " (sum | number) ")""#)
            .with("sum", r#"name ((" + " | " - ") (name | number))?"#)
            .with("number", r#""-"? digit digit? ("." digit digit?)?"#)
            .with("digit", Grammar::one_of((0..10).map(|digit| digit.to_string())))
            .with("name", Grammar::one_of(names))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_term_is_of_what_varies_and_was_not_tried() {
        let names = ["gap", "width"].map(String::from);
        let first = |tried: &[String]| {
            let rules = for_new_formula(&names, &names[..1], tried.iter()).gbnf();
            rules.lines().find(|line| line.starts_with("first")).map(String::from)
        };
        let formula =
            |sign: &str, factor: &str| format!("task = reward\nhint = {sign}0.1 * {factor}\nextra = 1 * width");
        let rule = first(&[formula("-", "potential(gap)")]).unwrap();
        let (added, taken_away) = rule.split_once(r#""-" weight"#).unwrap();
        assert!(added.contains(r#""potential(gap)""#) && !taken_away.contains(r#""potential(gap)""#));
        assert!(taken_away.contains("potential(abs(gap))") && !rule.contains("width"));
        let all = ["", "-"].map(|sign| first_factors("gap").map(|factor| formula(sign, &factor))).concat();
        assert_eq!(first(&all[1..]).unwrap(), r#"first ::= weight " * " ("potential(gap)")"#);
        assert_eq!(first(&all).unwrap(), r#"first ::= "-"? weight " * " factor"#);
    }
}
