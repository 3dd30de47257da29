//! What `stress`, `calibrate` and `variations` found, in words.

use rlsmith::internal::base::text::{self, counted};
use rlsmith::internal::control::{Calibration, Proposed, Stressed};

use super::{bear_in_mind, estimate, standing, table, tokens_spent};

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

pub fn proposed(proposed: &Proposed, task: &str) -> String {
    let label = |place: usize| if place == 0 { "kept" } else { "" };
    let mut rows: Vec<_> = proposed.kept.iter().enumerate().map(|(place, name)| (label(place), name.clone())).collect();
    let dropped = [
        ("unreadable", proposed.unreadable),
        ("repeated", proposed.repeated),
        ("near a held-out", proposed.near_held_out),
        ("simulator failed", proposed.refused_by_simulator),
        ("not learned", proposed.unsolved),
    ];
    rows.extend(dropped.into_iter().filter(|own| own.1 > 0).map(|(fate, count)| (fate, counted(count, "draft"))));
    rows.extend(tokens_spent(Some(proposed.llm_tokens)));
    let next = if proposed.kept.is_empty() {
        "Try a larger --budget or a more capable model.".into()
    } else {
        format!(
            "To train on them, add the lines of {} to the end of {}",
            text::quoted_path(&proposed.file),
            text::quoted(task)
        )
    };
    format!(
        "Kept {}\n{}{}\n{next}",
        counted(proposed.kept.len(), "variation"),
        table(rows),
        bear_in_mind(&proposed.warnings)
    )
}
