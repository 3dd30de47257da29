//! The built-in checkers `box` and `point`. Numbers are in whatever units the answers use.

use std::sync::LazyLock;

use regex::Regex;

use super::Grade;

/// A digit within a word, as in `x1` or `bbox_2d`, is no number.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[A-Za-z_]\w*|(-?(?:[0-9]+\.[0-9]+|\.[0-9]+|[0-9]+))").expect("it is a valid pattern")
});

pub(super) fn numbers_in(text: &str) -> Vec<f64> {
    let numbers = NUMBER.captures_iter(text).filter_map(|found| found.get(1)?.as_str().parse().ok());
    numbers.filter(|number: &f64| number.abs() < 1e12).collect()
}

/// Two opposite corners, in either order.
fn sides(numbers: &[f64]) -> Option<[[f64; 2]; 2]> {
    let &[x0, y0, x1, y1] = numbers else { return None };
    Some([[x0.min(x1), x0.max(x1)], [y0.min(y1), y0.max(y1)]])
}

/// By intersection over union. A reply with further numbers earns nothing, or it could offer several boxes.
pub(super) fn by_overlap(reply: &str, answer: &str, at_least: Option<f64>) -> Grade {
    let Some((own, right)) = sides(&numbers_in(reply)).zip(sides(&numbers_in(answer))) else {
        return Grade::with(0, "Give one box as four numbers: left, top, right, bottom.");
    };
    let area = |sides: [[f64; 2]; 2]| sides.iter().map(|[low, high]| (high - low).max(0.0)).product::<f64>();
    let shared = area([0, 1].map(|axis| [own[axis][0].max(right[axis][0]), own[axis][1].min(right[axis][1])]));
    let overlap = shared / (area(own) + area(right) - shared).max(f64::MIN_POSITIVE);
    Grade::of(at_least.map_or(overlap, |least| f64::from(overlap >= least)))
}

/// The answer is a box to point into, or a point to come near.
pub(super) fn by_point(reply: &str, answer: &str, within: Option<f64>) -> Grade {
    let [x, y] = numbers_in(reply)[..] else { return Grade::with(0, "Give one point as two numbers: x, y.") };
    let right = numbers_in(answer);
    let Some([across, down]) = sides(&right).or_else(|| sides(&right.repeat(2))) else { return Grade::of(0) };
    let distance = (x - x.clamp(across[0], across[1])).hypot(y - y.clamp(down[0], down[1]));
    Grade::of(distance <= within.unwrap_or(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_is_intersection_over_union() {
        let score = |reply, least| by_overlap(reply, "[0, 0, 10, 10]", least).score.unwrap();
        assert_eq!(score(r#"{"bbox_2d": [5, 0, 15, 10]}"#, None), 1.0 / 3.0);
        assert_eq!(score("x1=10 y1=10 x2=0 y2=5.0", None), 0.5);
        assert_eq!([score("10,10,0,5", Some(0.5)), score("5 0 15 10", Some(0.5))], [1.0, 0.0]);
        assert_eq!([score("20 20 30 30", None), score("0 0 10 10 0 0 10 10", None), score("3 3 3 3", None)], [0.0; 3]);
    }

    #[test]
    fn a_point_counts_inside_a_box_or_near_a_point() {
        let hits = |reply, answer, within| by_point(reply, answer, within).score == Some(1.0);
        assert!(hits("(4, 9.5)", "0 0 10 10", None) && !hits("(-1, 5)", "0 0 10 10", None));
        assert!(hits(r#"<point x="3" y="4">"#, "[0, 0]", Some(5.0)) && !hits("3, 4.1", "[0, 0]", Some(5.0)));
        assert!(!hits("1 1 or 2 2", "0 0 10 10", None));
    }
}
