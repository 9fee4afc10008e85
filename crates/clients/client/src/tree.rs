//! Renders a forest as lines of text.

/// The maximum number of indentation levels, which keeps a long chain of checkpoints on the screen.
const MAX_LEVELS: usize = 12;

/// Takes the parent index of each node, and returns the nodes in display order, each with its line prefix.
/// Siblings keep their order, and a node in a cycle becomes a root.
pub fn draw_forest(parents: &[Option<usize>]) -> Vec<(usize, String)> {
    let mut children = vec![Vec::new(); parents.len()];
    for (node, parent) in parents.iter().enumerate() {
        parent.iter().for_each(|parent| children[*parent].push(node));
    }
    let mut lines = Vec::new();
    let mut is_drawn = vec![false; parents.len()];
    let nodes = 0..parents.len();
    for root in nodes.clone().filter(|node| parents[*node].is_none()).chain(nodes) {
        // `path` stores, for each level down to the node, whether it is the last sibling.
        let mut path = Vec::new();
        let mut stack = vec![(root, 0_usize, true)];
        while let Some((node, depth, is_last)) = stack.pop() {
            if std::mem::replace(&mut is_drawn[node], true) {
                continue;
            }
            path.truncate(depth);
            path.push(is_last);
            lines.push((node, line_prefix(&path[1..])));
            let undrawn_children = children[node].iter().rev().filter(|child| !is_drawn[**child]);
            stack.extend(
                undrawn_children
                    .enumerate()
                    .map(|(index, child)| (*child, depth + 1, index == 0)),
            );
        }
    }
    lines
}

fn line_prefix(path: &[bool]) -> String {
    let hidden = path.len().saturating_sub(MAX_LEVELS);
    let level = |(index, is_last): (usize, &bool)| match (index + 1 == path.len(), is_last) {
        _ if hidden > 0 && index == hidden => "…  ",
        (true, true) => "└─ ",
        (true, false) => "├─ ",
        (false, true) => "   ",
        (false, false) => "│  ",
    };
    path.iter().enumerate().skip(hidden).map(level).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn draws_branches_under_their_parents() {
        let lines = draw_forest(&[None, Some(0), Some(0), Some(1), None]);
        let lines = Vec::from_iter(lines.iter().map(|(node, prefix)| format!("{prefix}{node}")));
        assert_eq!(lines, ["0", "├─ 1", "│  └─ 3", "└─ 2", "4"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn each_node_has_one_line_below_its_parent(parents in vec(option::weighted(0.95, 0..40usize), 40)) {
            let lines = draw_forest(&parents);
            let mut drawn = Vec::new();
            for (node, prefix) in lines {
                prop_assert!(!drawn.contains(&node));
                prop_assert!(prefix.chars().count() <= 3 * MAX_LEVELS);
                prop_assert!(
                    prefix.is_empty() || parents[node].is_some_and(|parent| drawn.contains(&parent))
                );
                drawn.push(node);
            }
            prop_assert_eq!(drawn.len(), parents.len());
        }
    }
}
