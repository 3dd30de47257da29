//! Whether a training fits in memory.

use rlsmith_env::Spaces;
use rlsmith_learn::Config;

/// Refuses a training that would outgrow `available` bytes.
pub(crate) fn check_fit(config: &Config, spaces: &Spaces, steps: u64, available: u64) -> Result<(), String> {
    let needed = rlsmith_learn::memory_bytes(config, spaces, steps);
    if needed <= 0.8 * available as f64 {
        return Ok(());
    }
    let culprits = if config.values().contains_key("buffer_size") { "buffer_size" } else { "n_steps, n_envs" };
    Err(format!(
        "these settings need {:.1} GB of memory, and each job has {:.1} GB; lower {culprits}, batch_size or net_arch",
        needed / 1e9,
        0.8 * available as f64 / 1e9
    ))
}
