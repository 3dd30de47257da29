use pulp::Simd;
use serde::{Deserialize, Serialize};

use crate::simd::Vector;

/// The non-linearity after a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    #[default]
    Identity,
    Relu,
    Tanh,
    Elu,
}

impl Activation {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, x: Vector<S>) -> Vector<S> {
        match self {
            Self::Identity => x,
            Self::Relu => x.at_least(0.0),
            Self::Tanh => x.tanh(),
            Self::Elu => x.if_positive(x, x.exp() - x.constant(1.0)),
        }
    }

    /// Carries `gradient` back through the activation. Each derivative follows from the `output` alone.
    #[inline(always)]
    pub(crate) fn chain<S: Simd>(self, gradient: Vector<S>, output: Vector<S>) -> Vector<S> {
        match self {
            Self::Identity => gradient,
            Self::Relu => output.if_positive(gradient, output.constant(0.0)),
            Self::Tanh => gradient - gradient * output * output,
            Self::Elu => output.if_positive(gradient, gradient.mul_add(output, gradient)),
        }
    }
}
