//! A formula's text as words, numbers and signs.

use super::FormulaError;

/// Longer signs come before those that they start with.
const SIGNS: [&str; 21] =
    ["**", "<=", ">=", "==", "!=", "&&", "||", "<", ">", "=", "+", "-", "*", "/", "%", "^", "(", ")", "[", "]", ","];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Number(f64),
    /// A name or a sign.
    Word(&'a str),
    /// The end of a term.
    Break,
    End,
}

fn number_len(text: &str) -> usize {
    let digits = |text: &str, also: char| text.find(|c: char| !c.is_ascii_digit() && c != also).unwrap_or(text.len());
    let mantissa = digits(text, '.');
    let exponent = text[mantissa..].strip_prefix(['e', 'E']).map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest));
    exponent.filter(|rest| digits(rest, '0') > 0).map_or(mantissa, |rest| text.len() - rest.len() + digits(rest, '0'))
}

/// Each token with its offset. Within brackets a line's end is only space.
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, usize)>, FormulaError> {
    let (mut tokens, mut at, mut open) = (Vec::new(), 0, 0usize);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let (token, len) = if first == '#' {
            (None, rest.find('\n').unwrap_or(rest.len()))
        } else if first == ';' || (first == '\n' && open == 0) {
            (Some(Token::Break), 1)
        } else if first.is_whitespace() || first == '\u{feff}' {
            (None, first.len_utf8())
        } else if first.is_ascii_digit() || first == '.' {
            let word = &rest[..number_len(rest)];
            let number = word.parse().ok().filter(|number: &f64| number.is_finite());
            let problem =
                || FormulaError::at(text, at, format!("`{word}` is not a finite number; write one like 0.5 or 1e-3"));
            (Some(Token::Number(number.ok_or_else(problem)?)), word.len())
        } else if first.is_alphabetic() || first == '_' {
            let len = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.').unwrap_or(rest.len());
            (Some(Token::Word(&rest[..len])), len)
        } else if let Some(sign) = SIGNS.into_iter().find(|sign| rest.starts_with(sign)) {
            open = if sign == "(" { open + 1 } else { open.saturating_sub(usize::from(sign == ")")) };
            (Some(Token::Word(sign)), sign.len())
        } else {
            let problem = format!(
                "{first:?} has no meaning in a formula; use names, numbers, + - * / **, comparisons and functions"
            );
            return Err(FormulaError::at(text, at, problem));
        };
        tokens.extend(token.map(|token| (token, at)));
        at += len;
    }
    tokens.push((Token::End, text.len()));
    Ok(tokens)
}
