//! Risk sets as a tree, in which every sum is of positive terms.
//!
//! Each event time is a node, and each row is attached to a few nodes. The rows at risk at a time
//! are those attached to its node or to an ancestor. Adding rows as they enter and subtracting
//! them as they leave would be simpler, but one large risk would wipe out the digits of the rest.

use crate::data::Block;

/// The event times are numbered stratum by stratum, each in order of time.
pub struct RiskSets {
    /// For each row, the times at which it is at risk. An event is at the last of them.
    pub spans: Vec<[usize; 2]>,
    /// For each time, whether it is the first of its stratum.
    pub opens: Vec<bool>,
    /// With delayed entry the tree is a segment tree. Without, each time's parent is the next.
    delayed: bool,
}

impl RiskSets {
    /// See the fields.
    pub fn new(spans: Vec<[usize; 2]>, opens: Vec<bool>) -> Self {
        let delayed = spans.iter().any(|&[first, end]| first < end && !opens[first]);
        Self { spans, opens, delayed }
    }

    /// The rows of a block that are ever at risk, each with its span.
    pub fn at_risk<'a>(
        &'a self,
        block: &'a Block,
    ) -> impl Iterator<Item = (usize, [usize; 2])> + 'a {
        let spans = self.spans[block.first..][..block.filled].iter().copied().enumerate();
        spans.filter(|(row, [first, end])| first < end && block.weight[*row] > 0.0)
    }

    /// The number of event times.
    pub fn times(&self) -> usize {
        self.opens.len()
    }

    /// The number of nodes. A parent has a lower number than its children.
    pub fn nodes(&self) -> usize {
        if self.delayed { 2 * self.times() } else { self.times() }
    }

    /// A time's node.
    pub fn node(&self, time: usize) -> usize {
        if self.delayed { self.times() + time } else { self.times() - 1 - time }
    }

    /// Each node that has a parent, with that parent, from the roots down.
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        (1..self.nodes()).filter_map(|node| match self.delayed {
            true => Some((node, node / 2)),
            false => (!self.opens[self.times() - node]).then_some((node, node - 1)),
        })
    }

    /// Visits the nodes to which a row with this span is attached.
    #[inline]
    pub fn attachments(&self, [first, end]: [usize; 2], mut visit: impl FnMut(usize)) {
        if !self.delayed {
            if first < end {
                visit(self.node(end - 1));
            }
            return;
        }
        let mut left = self.times() + first;
        let mut right = self.times() + end;
        while left < right {
            if left % 2 == 1 {
                visit(left);
            }
            if right % 2 == 1 {
                visit(right - 1);
            }
            (left, right) = (left.div_ceil(2), right / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_reaches_each_time_of_its_span_once_and_no_other() {
        let opens = vec![true, false, false, false, true, false, false];
        for spans in [vec![[0, 3], [4, 7], [4, 4]], vec![[1, 4], [0, 4], [5, 6], [2, 3]]] {
            let sets = RiskSets::new(spans.clone(), opens.clone());
            for span in spans {
                let mut count = vec![0; sets.nodes()];
                sets.attachments(span, |node| count[node] += 1);
                sets.edges().for_each(|(node, parent)| count[node] += count[parent]);
                for time in 0..sets.times() {
                    let expected = i32::from((span[0]..span[1]).contains(&time));
                    assert_eq!(count[sets.node(time)], expected);
                }
            }
        }
    }
}
