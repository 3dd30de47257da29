//! Sequences as a prefix tree, so that whatever they begin with in common is computed once.

use std::collections::HashMap;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub token: u32,
    pub parent: Option<u32>,
}

/// A node always comes after its parent.
#[derive(Default)]
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    children: HashMap<(Option<u32>, u32), u32>,
}

impl Tree {
    pub fn child(&mut self, parent: Option<u32>, token: u32) -> u32 {
        *self.children.entry((parent, token)).or_insert_with(|| {
            self.nodes.push(Node { token, parent });
            self.nodes.len() as u32 - 1
        })
    }

    /// Returns its last node.
    pub fn insert(&mut self, tokens: &[u32]) -> u32 {
        tokens.iter().fold(None, |parent, &token| Some(self.child(parent, token))).expect("a prompt has a token")
    }

    /// What a node attends to: its ancestors, first to last, and itself.
    pub fn path(&self, node: u32) -> Vec<u32> {
        let mut path: Vec<u32> = std::iter::successors(Some(node), |&node| self.nodes[node as usize].parent).collect();
        path.reverse();
        path
    }
}

/// Cuts a list into runs that each need at most about `limit` nodes, and are about equally large. An item is a prompt
/// with the most tokens that may follow it. One that is over the limit gets a run of its own.
pub fn batches(items: &[(&[u32], usize)], limit: usize) -> Vec<std::ops::Range<usize>> {
    let cut = |limit: usize| {
        let mut runs = Vec::new();
        let mut start = 0;
        let mut tree = Tree::default();
        let mut following = 0;
        for (index, &(prompt, more)) in items.iter().enumerate() {
            tree.insert(prompt);
            following += more;
            if tree.nodes.len() + following > limit && index > start {
                runs.push(start..index);
                start = index;
                tree = Tree::default();
                tree.insert(prompt);
                following = more;
            }
        }
        runs.extend((start < items.len()).then_some(start..items.len()));
        runs
    };
    let fullest = cut(limit);
    let mut evener = (5..10).map(|tenths| cut(limit * tenths / 10));
    if fullest.len() > 1 { evener.find(|runs| runs.len() == fullest.len()).unwrap_or(fullest) } else { fullest }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_start_is_stored_and_counted_once() {
        let mut tree = Tree::default();
        assert_eq!([tree.insert(&[7, 8, 9]), tree.insert(&[7, 8, 5]), tree.insert(&[7, 8])], [2, 3, 1]);
        assert_eq!(tree.path(3), [0, 1, 3]);

        let prompts = [[1, 1, 1, 2], [1, 1, 1, 3], [1, 1, 1, 4], [1, 1, 1, 5]];
        let items: Vec<(&[u32], usize)> = prompts.iter().map(|prompt| (&prompt[..], 9)).collect();
        assert_eq!(batches(&items, 43).len(), 1);
        assert_eq!(batches(&items, 42), [0..2, 2..4]);
        assert_eq!(batches(&items, 5), [0..1, 1..2, 2..3, 3..4]);
    }
}
