//! What `stress` and `calibrate` found, in words.

use rlsmith::internal::base::text::{self, counted};
use rlsmith::internal::control::{Calibration, Stressed};

use super::{bear_in_mind, estimate, standing, table};

pub fn stressed(stressed: &Stressed) -> String {
    let worst = &stressed.worst;
    let mut rows = vec![("worst case", worst.in_words()), ("score there", estimate(&worst.score))];
    rows.extend(standing(&worst.standing));
    rows.extend(stressed.nominal.map(|nominal| ("usual score", estimate(&nominal))));
    let label = |place: usize| if place == 0 { "reacts most" } else { "" };
    rows.extend(stressed.sensitive_directions.iter().enumerate().map(|(place, own)| (label(place), own.in_words())));
    rows.push(("search", format!("{}, {}", counted(stressed.cases, "case"), counted(stressed.episodes, "episode"))));
    format!(
        "Mean {} on fresh seeds of {}\n{}{}\nThe map is in {}",
        stressed.metric,
        stressed.env,
        table(rows),
        bear_in_mind(&stressed.warnings),
        text::quoted_path(&stressed.report)
    )
}

pub fn calibration(calibration: &Calibration) -> String {
    let mut arguments = String::new();
    for (name, own) in &calibration.arguments {
        let [value, low, high] = text::scores([own.value, own.low, own.high]);
        let value = if own.identified { format!("{value}  (from {low} to {high})") } else { "not identified".into() };
        arguments += &format!("  {name:<17} {value}\n");
    }
    format!(
        "The arguments of {} that fit the logs\n{arguments}{}{}\nThe plots are in {}\nTrain across these ranges: {}",
        calibration.env,
        table([("held-out error", calibration.error_in_words())]),
        bear_in_mind(&calibration.warnings),
        text::quoted_path(&calibration.report),
        calibration.command()
    )
}
