//! The built-in checker `number`.

/// The last number in a text. Commas that group thousands are passed over, and `3/4` is a fraction.
pub(super) fn last_in(text: &str) -> Option<f64> {
    let text = text.replace('−', "-");
    let bytes = text.as_bytes();
    let digits_from = |at: usize| bytes.iter().skip(at).take_while(|byte| byte.is_ascii_digit()).count();
    let mut last: Option<(f64, usize)> = None;
    let mut at = 0;
    while at < bytes.len() {
        let follows_word = |at: usize| at > 0 && (bytes[at - 1].is_ascii_alphanumeric() || bytes[at - 1] == b'.');
        let is_bare_fraction = bytes[at] == b'.' && digits_from(at + 1) > 0 && !follows_word(at);
        if digits_from(at) == 0 && !is_bare_fraction {
            at += 1;
            continue;
        }
        let start = at;
        at += digits_from(at);
        while bytes.get(at) == Some(&b',') && digits_from(at + 1) == 3 {
            at += 4;
        }
        if bytes.get(at) == Some(&b'.') && digits_from(at + 1) > 0 {
            at += 1 + digits_from(at + 1);
        }
        let exponent = at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'-' | b'+')));
        if matches!(bytes.get(at), Some(b'e' | b'E')) && digits_from(exponent) > 0 {
            at = exponent + digits_from(exponent);
        }
        let mut value: f64 = text[start..at].replace(',', "").parse().ok()?;
        let before = text[..start].trim_end_matches(['$', '€', '£']);
        if before.ends_with('-') && !follows_word(before.len() - 1) {
            value = -value;
        }
        if let Some((numerator, _)) = last.filter(|&(_, end)| &text[end..start] == "/") {
            value = numerator / value;
        }
        last = Some((value, at));
    }
    last.map(|(value, _)| value).filter(|value| value.is_finite())
}

pub(super) fn agree(reply: &str, answer: &str) -> bool {
    let is_close = |(given, right): (f64, f64)| match right.fract() {
        0.0 => given == right,
        _ => (given - right).abs() <= 1e-6 * right.abs(),
    };
    last_in(reply).zip(last_in(answer)).is_some_and(is_close)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_last_number_is_read_as_people_write_it() {
        for (text, number) in [
            ("3 + 15 = 18.", 18.0),
            ("#### 1,234,567.50 dollars", 1_234_567.5),
            ("1,2,3", 3.0),
            ("a loss: -$40", -40.0),
            ("pages 10-12", 12.0),
            ("x = −.5", -0.5),
            ("about -3/4", -0.75),
            ("2.5e-3 eggs", 0.0025),
            ("\\boxed{7}", 7.0),
        ] {
            assert_eq!(last_in(text), Some(number), "{text}");
        }
        assert!(last_in("none.").is_none() && !agree("12345678", "12345679") && agree("0.3333333", "1/3"));
    }

    #[test]
    fn a_number_is_found_after_any_text() {
        let rng = &mut rlsmith_nn::Rng::seed_from_u64(0);
        let letters: Vec<char> = "01.,-/e é$−".chars().collect();
        for _ in 0..3000 {
            let noise: String = (0..8).map(|_| letters[rng.random_range(0..letters.len())]).collect();
            let number = f64::from(rng.random_range(-9999..9999)) / 8.0;
            assert_eq!(last_in(&format!("{noise} is {number}.")), Some(number), "{noise}");
        }
    }
}
