//! The result of a search of code, in words.

use rlsmith::internal::base::text::{self, counted};
use rlsmith::internal::external::{Edited, Tuned};

use super::{bear_in_mind, estimate, table, tokens_spent};

pub(super) fn outcome(tuned: &Tuned, edited: &Edited) -> String {
    let on_seeds = |own| estimate(own).replace("episodes", "seeds");
    let mut rows = vec![
        ("test score", on_seeds(&tuned.test)),
        ("the original", on_seeds(&edited.baseline)),
        ("difference", on_seeds(&edited.gain)),
        (
            "search",
            format!(
                "{} in {}, {}",
                counted(edited.programs, "program"),
                counted(tuned.trials, "trial"),
                text::secs(tuned.wall_secs)
            ),
        ),
    ];
    rows.extend(tokens_spent(edited.llm_tokens));
    let path = |name: &str| text::quoted_path(&tuned.run.join(name));
    let next = table([("read its diff", path("report.html")), ("its files", path("best"))]);
    format!(
        "Mean score of {} on unseen seeds\n{}\n{}.\n{}\nSaved in {}\n{}",
        tuned.study,
        table(rows),
        edited.headline(),
        bear_in_mind(&tuned.warnings),
        text::quoted_path(&tuned.run),
        next.trim_end()
    )
}
