//! A prompt as the parts that can be edited, and the kinds of edit.

use rand::RngExt;
use rlsmith_base::weighted_index;
use rlsmith_nn::Rng;
use rlsmith_transformer::{Example, Framing};
use serde::{Deserialize, Serialize};

const MOST_SECTIONS: usize = 24;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Prompt {
    /// The paragraphs of its instructions.
    pub sections: Vec<String>,
    pub examples: Vec<Example>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Edit {
    NewExamples,
    /// These two take a row that the parent fails.
    AddExample,
    SwapExample,
    AddSection,
    RewriteSection,
    /// Drops a section or an example.
    Shorten,
    /// Takes the instructions or the examples from another candidate.
    Merge,
}

impl Edit {
    pub const ALL: [Self; 7] = [
        Self::NewExamples,
        Self::AddExample,
        Self::SwapExample,
        Self::AddSection,
        Self::RewriteSection,
        Self::Shorten,
        Self::Merge,
    ];

    pub fn needs_failures(self) -> bool {
        matches!(self, Self::AddExample | Self::SwapExample | Self::AddSection | Self::RewriteSection)
    }

    /// By the square of each kind's chance of a gain, given its `record` of tries and gains. Examples come first, since
    /// they need no rewriter. A prompt gets up to four times as many as it starts with.
    pub fn choose(record: &[(u32, u32)], parent: &Prompt, examples: usize, candidates: usize, rng: &mut Rng) -> Self {
        if examples > 0 && parent.examples.is_empty() && record[0].0 == 0 {
            return Self::NewExamples;
        }
        let weight = |(edit, &(tried, gained)): (&Self, &(u32, u32))| {
            let applies = match edit {
                Self::NewExamples => examples > 0,
                Self::AddExample => parent.examples.len() < 4 * examples,
                Self::SwapExample => examples > 0 && !parent.examples.is_empty(),
                Self::AddSection => parent.sections.len() < MOST_SECTIONS,
                Self::RewriteSection => !parent.sections.is_empty(),
                Self::Shorten => parent.sections.len() + parent.examples.len() > 1,
                Self::Merge => candidates > 1,
            };
            f64::from(applies) * (f64::from(gained + 1) / f64::from(tried + 2)).powi(2)
        };
        Self::ALL[weighted_index(Self::ALL.iter().zip(record).map(weight), rng.random())]
    }
}

impl Prompt {
    pub fn of(framing: &Framing, adds_to_system: bool) -> Self {
        let text = if adds_to_system { &framing.instructions } else { &framing.system };
        let sections = text.iter().flat_map(|text| text.split("\n\n")).map(str::to_owned).collect();
        Self { sections, examples: framing.examples.clone() }
    }

    pub fn put_in(&self, framing: &mut Framing, adds_to_system: bool) {
        let text = if adds_to_system { &mut framing.instructions } else { &mut framing.system };
        *text = (!self.sections.is_empty()).then(|| self.sections.join("\n\n"));
        framing.examples.clone_from(&self.examples);
    }

    pub fn bytes(&self) -> usize {
        let messages = self.examples.iter().flat_map(Example::messages);
        messages.map(|own| own.content.len()).chain(self.sections.iter().map(String::len)).sum()
    }

    /// At a random place, and if `replaces`, instead of another.
    pub fn with_examples(&self, new: Vec<Example>, replaces: bool, rng: &mut Rng) -> Self {
        let mut prompt = self.clone();
        let replaced = usize::from(replaces && !new.is_empty());
        let at = rng.random_range(0..=self.examples.len() - replaced);
        prompt.examples.splice(at..at + replaced, new);
        prompt
    }

    /// In place of the section at `place`, or else at the end. Empty text changes nothing.
    pub fn with_section(&self, place: Option<usize>, text: &str) -> Self {
        let mut prompt = self.clone();
        match place {
            _ if text.is_empty() => {}
            Some(at) => prompt.sections[at] = text.into(),
            None => prompt.sections.push(text.into()),
        }
        prompt
    }

    pub fn shortened(&self, rng: &mut Rng) -> Self {
        let mut prompt = self.clone();
        match rng.random_range(0..self.sections.len() + self.examples.len()) {
            at if at < self.sections.len() => drop(prompt.sections.remove(at)),
            at => drop(prompt.examples.remove(at - self.sections.len())),
        }
        prompt
    }

    /// The other's sections or examples that it lacks are added to its own.
    pub fn merged(&self, other: &Self, rng: &mut Rng) -> Self {
        let mut prompt = self.clone();
        let sections: Vec<String> = other.sections.iter().filter(|own| !self.sections.contains(own)).cloned().collect();
        if !sections.is_empty() && (rng.random_bool(0.5) || self.examples == other.examples) {
            prompt.sections.extend(sections);
        } else {
            prompt.examples.extend(other.examples.iter().filter(|own| !self.examples.contains(own)).take(2).cloned());
        }
        prompt
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_kinds_of_edit_that_have_paid_are_chosen_more_often() {
        let parent = Prompt { sections: vec!["a".into()], examples: Vec::new() };
        let mut record = [(0, 0); 7];
        (record[Edit::AddSection as usize], record[Edit::RewriteSection as usize]) = ((8, 0), (8, 2));
        let rng = &mut Rng::seed_from_u64(0);
        // Without examples only these two apply, with weights of 0.01 and 0.09.
        let rewrites = (0..1000).filter(|_| Edit::choose(&record, &parent, 0, 1, rng) == Edit::RewriteSection).count();
        assert!((870..930).contains(&rewrites), "{rewrites}");
    }
}
