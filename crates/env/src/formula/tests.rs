use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Frame, Names, Space, Spaces};

fn compile(text: &str) -> Result<Program, FormulaError> {
    let space = Space::continuous(&[-9.0; 2], &[9.0; 2]);
    let names = Names { observation: vec!["x".into(), "ray_0".into()], info: vec!["gap".into()] };
    Formula::parse(text)?.compile(&names, &Spaces::new(space, Space::discrete(9)), 1)
}

fn frame(x: f64, gap: f64) -> Frame {
    let spaces = Spaces::new(Space::continuous(&[0.0; 2], &[9.0; 2]), Space::discrete(9));
    let mut frame = Frame::new(&spaces, 1).with_infos(1);
    (frame.observations, frame.infos, frame.rewards) = (vec![x, -4.0], vec![gap], vec![0.5]);
    frame
}

/// In a step from x = 1 and gap = 10 to x = 3 and gap = 7, by action 2, for a reward of 0.5 and with a discount of 0.9.
fn value(text: &str) -> Result<f64, NotFinite> {
    let mut program = compile(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    program.remember(&frame(1.0, 10.0));
    program.discounts[0] = 0.9;
    program.run(&frame(3.0, 7.0), &[2.0]);
    program.check(0).map(|()| program.rewards[0])
}

#[test]
fn formulas_give_what_was_computed_by_hand() {
    let cases = [
        ("1 + 2 * 3 - 8 / 4 / 2", 6.0),
        ("-2 ** 2 + 2 ^ 3 ^ 2 + 2 ** -1", 508.5),
        ("-7 % 3", 2.0),
        ("own = reward\n# a comment\r\nspeed = x - prev(x); effort = -action * action[0]", -1.5),
        ("hypot(obs[0],\n ray[0]) + ray_0", 1.0),
        ("10 if 1 < x < 3 else 20 if not gap > 7 and info.gap == 7 else 30", 20.0),
        ("min(5, x, 4) + max(x, 4) + clip(x, 0, 1) + np.abs(-1) + sign(-0.1) + floor(2.5)", 10.0),
        ("log(exp(x)) + sqrt(x + 1) + cos(pi) + sin(0) + tanh(0) + atan2(0, 1)", 4.0),
        ("where(terminated or truncated, 1, 2)", 2.0),
        ("_far = gap * x; a = _far - prev(_far)", 11.0),
        ("potential(-gap)", 3.7),
        ("tune(0.1, 10) + tune(-1, 2)", 1.5),
        ("log(ray_0) if ray_0 > 0 and log(ray_0) > 0 else 1e-3", 1e-3),
    ];
    for (text, expected) in cases {
        assert!((value(text).unwrap() - expected).abs() < 1e-12, "{text}: {:?}", value(text));
    }
}

#[test]
fn a_value_that_is_not_finite_names_its_term_and_cannot_hide() {
    for bad in
        ["1 / (x - 3)", "min(1, sqrt(-x))", "log(-1) > 0", "1 if sqrt(-1) else 1", "exp(1000)", "1e35", "sqrt(-1) ** 0"]
    {
        assert_eq!(value(&format!("fine = 1; broken = {bad}; last = 2")).unwrap_err().term, "broken", "{bad}");
    }
}

#[test]
fn shaping_over_a_terminated_episode_adds_up_to_minus_the_first_potential() {
    let (mut program, mut total) = (compile("potential(x * x + 1)").unwrap(), 0.0);
    for (step, pair) in [2.0, 5.0, -1.0, 4.0].windows(2).enumerate() {
        program.remember(&frame(pair[0], 0.0));
        program.discounts[0] = if step == 2 { 0.0 } else { 0.9 };
        program.run(&frame(pair[1], 0.0), &[0.0]);
        total += 0.9f64.powi(step as i32) * program.rewards[0];
    }
    assert!((total + 5.0).abs() < 1e-12);
}

#[test]
fn info_that_is_left_out_is_zero_except_at_the_reset() {
    let mut program = compile("gap - prev(gap)").unwrap();
    let changes =
        [(f64::NAN, 7.0, true), (f64::NAN, 7.0, false), (7.0, f64::NAN, false)].map(|(before, after, is_first)| {
            program.remember(&frame(0.0, before));
            program.is_first[0] = is_first;
            program.run(&frame(0.0, after), &[0.0]);
            program.rewards[0]
        });
    assert_eq!(changes, [0.0, 7.0, -7.0]);
}

#[test]
fn mistakes_have_a_place_and_a_remedy() {
    let (deep, long, many) = ("(".repeat(40), "1+".repeat(2001), "1;".repeat(33));
    let cases = [
        ("a = 1\nb = 2 * gaps", "line 2, column 9: there is no name `gaps` (did you mean `gap`?)"),
        ("é = (1 + 2", "line 1, column 11: expected `)`"),
        ("a = 1; b = a", "call it `_a`"),
        ("a = 1; a = 2", "given twice"),
        ("obs[2]", "write obs[0] up to obs[1]"),
        ("__import__('os')", "column 12: '\\'' has no meaning"),
        ("sqr(x)", "did you mean `sqrt`"),
        ("clip(x, 1)", "takes 3, not 2"),
        ("prev(prev(x))", "only one step"),
        ("potential(action)", "not part of the state"),
        ("tune(2, 1)", "lower end"),
        ("1e999", "not a finite number"),
        ("# nothing", "no term"),
        (&deep, "nested more than 32 deep"),
        (&long, "over 4000 characters"),
        (&many, "over 32 terms"),
    ];
    for (text, words) in cases {
        let message = compile(text).unwrap_err().to_string();
        assert!(message.contains(words), "{text}: {message}");
    }
}

/// An expression with only the brackets that it needs, how tightly it binds, and its value.
fn expressions() -> impl Strategy<Value = (String, u8, f64)> {
    let leaves = prop_oneof![
        (0u8..50)
            .prop_map(|number| (f64::from(number) / 4.0).to_string())
            .prop_map(|text| (text.parse().unwrap(), text)),
        Just((3.0, "x".to_owned())),
        Just((10.0, "prev(gap)".to_owned())),
    ];
    leaves.prop_map(|(value, text)| (text, 9, value)).prop_recursive(5, 40, 3, |inner| {
        (0..7, inner.clone(), inner.clone(), inner).prop_map(|(kind, a, b, c)| {
            let within = |(text, binding, _): &(String, u8, f64), needed| {
                if *binding < needed { format!("({text})") } else { text.clone() }
            };
            match kind {
                0 => (format!("{} + {}", within(&a, 3), within(&b, 4)), 3, a.2 + b.2),
                1 => (format!("{}-{}", within(&a, 3), within(&b, 4)), 3, a.2 - b.2),
                2 => (format!("{} *{}", within(&a, 4), within(&b, 5)), 4, a.2 * b.2),
                3 => (format!("-{}", within(&a, 5)), 5, -a.2),
                4 => (format!("{} < {}", within(&a, 3), within(&b, 3)), 2, f64::from(a.2 < b.2)),
                5 => (format!("max({},\n{})", a.0, b.0), 9, a.2.max(b.2)),
                _ => (
                    format!("{} if {} else {}", within(&a, 1), within(&b, 1), c.0),
                    0,
                    if b.2 != 0.0 { a.2 } else { c.2 },
                ),
            }
        })
    })
}

const PIECES: [&str; 24] = [
    "x",
    "gap",
    "_h",
    "_h =",
    "a =",
    "1",
    ".",
    "e",
    "(",
    ")",
    "[",
    "]",
    ",",
    "-",
    "**",
    "<",
    " if ",
    " else ",
    " not ",
    "prev(",
    "potential(",
    "tune(",
    "\n",
    "é#",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0), cases: 1000, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_expression_has_its_value_whatever_its_precedence((text, _, expected) in expressions()) {
        prop_assert_eq!(value(&text), Ok(expected));
    }

    #[test]
    fn any_text_runs_or_is_refused_at_a_place_within_it(
        text in prop_oneof![
            ".{0,30}",
            prop::collection::vec(prop::sample::select(&PIECES[..]), 0..9).prop_map(|pieces| pieces.concat()),
        ]
    ) {
        match compile(&text) {
            Ok(_) => prop_assert!(value(&text).is_ok_and(f64::is_finite) || value(&text).is_err()),
            Err(error) => prop_assert!(text.split('\n').nth(error.line - 1).unwrap().chars().count() + 1 >= error.column),
        }
    }

    #[test]
    fn chosen_weights_take_the_places_of_their_ranges(first in -1e9..1e9, second in 1e-9..1.0) {
        let text = Formula::parse("a = tune(-1, 1)**2\nb = x*tune( 1e-3,1 )").unwrap().with_weights(&[first, second]);
        prop_assert_eq!(value(&text), Ok(first * first + 3.0 * second));
    }
}
