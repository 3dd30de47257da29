use crate::EnvError;

/// What the user controls the environment with today, for each instance of a batch. It is asked on every step, since
/// it may have a state, such as a PID's integral.
pub trait Controller {
    /// An episode with this seed has started.
    fn begin(&mut self, instance: usize, seed: u64) -> Result<(), EnvError>;

    /// What the last step paid. It comes before `act`.
    fn reward(&mut self, _instance: usize, _reward: f64) {}

    /// `mask` is empty if everything is legal.
    fn act(&mut self, instance: usize, observation: &[f64], mask: &[bool], action: &mut [f64]) -> Result<(), EnvError>;
}
