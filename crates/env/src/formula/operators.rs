//! The operators and functions. Truth is 1 and falsehood 0.
//!
//! A NaN passes through all of them, so that none can hide one, except through a side that a condition does not take.

macro_rules! operators {
    ($a:ident, $b:ident, $c:ident; $($name:ident => $value:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Operator { $($name),* }

        impl Operator {
            /// Across a batch, so that the choice of operator is made once for all its instances.
            #[inline]
            #[allow(unused_variables)]
            pub fn apply(self, [first, second, third]: [&[f64]; 3], results: &mut [f64]) {
                let lanes = results.iter_mut().zip(first).zip(second).zip(third);
                match self { $(Self::$name => lanes.for_each(|(((result, &$a), &$b), &$c)| *result = $value),)* }
            }
        }
    };
}

#[inline]
fn unless_nan(a: f64, b: f64, value: impl Into<f64>) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { value.into() }
}

operators! {
    a, b, c;
    Add => a + b,
    Subtract => a - b,
    Multiply => a * b,
    Divide => a / b,
    Remainder => a - b * (a / b).floor(),
    Power => if b == 2.0 { a * a } else { unless_nan(a, b, a.powf(b)) },
    Negate => -a,
    Less => unless_nan(a, b, a < b),
    AtMost => unless_nan(a, b, a <= b),
    Greater => unless_nan(a, b, a > b),
    AtLeast => unless_nan(a, b, a >= b),
    Equal => unless_nan(a, b, a == b),
    Unequal => unless_nan(a, b, a != b),
    And => if a == 0.0 { 0.0 } else { unless_nan(a, b, b != 0.0) },
    Or => if a.abs() > 0.0 { 1.0 } else { unless_nan(a, b, b != 0.0) },
    Not => unless_nan(a, a, a == 0.0),
    Choose => unless_nan(a, a, if a != 0.0 { b } else { c }),
    Abs => a.abs(),
    Sign => if a == 0.0 { 0.0 } else { a.signum() },
    Floor => a.floor(),
    Sqrt => a.sqrt(),
    Exp => a.exp(),
    Log => a.ln(),
    Sin => a.sin(),
    Cos => a.cos(),
    Tanh => a.tanh(),
    Atan2 => a.atan2(b),
    Hypot => (a * a + b * b).sqrt(),
    Min => unless_nan(a, b, a.min(b)),
    Max => unless_nan(a, b, a.max(b)),
    Clip => unless_nan(a, b + c, a.max(b).min(c)),
    // The discount times the potential now, less the potential before. A final state's potential is never looked at.
    Shaping => if a == 0.0 { -c } else { a * b - c },
}

use Operator::*;

/// Each function's name and how many arguments it takes.
pub const FUNCTIONS: [(&str, usize); 19] = [
    ("abs", 1),
    ("sign", 1),
    ("floor", 1),
    ("sqrt", 1),
    ("exp", 1),
    ("log", 1),
    ("sin", 1),
    ("cos", 1),
    ("tanh", 1),
    ("atan2", 2),
    ("hypot", 2),
    ("pow", 2),
    ("min", 2),
    ("max", 2),
    ("clip", 3),
    ("where", 3),
    ("prev", 1),
    ("potential", 1),
    ("tune", 2),
];

/// For the first of `FUNCTIONS`, in their order. The parser handles the rest.
pub(super) const FUNCTION_OPERATORS: [Operator; 16] =
    [Abs, Sign, Floor, Sqrt, Exp, Log, Sin, Cos, Tanh, Atan2, Hypot, Power, Min, Max, Clip, Choose];

pub(super) const COMPARISONS: [(&str, Operator); 6] =
    [("<", Less), ("<=", AtMost), (">", Greater), (">=", AtLeast), ("==", Equal), ("!=", Unequal)];
