//! The splitter of a forest's small subtrees, in which a node is a bit mask of the subtree's rows.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Targets;
use super::context::ExactContext;
use crate::data::{Rows, Sample};
use crate::grow::partitioner::PendingThreshold;
use crate::grow::{GrowthLimits, Splitter, grow_depth_first};
use crate::model::{Builder, Entry, Rule, Split};
use crate::rng::{Rng, Sampler};
use crate::split::subtree::{
    Choice, CodeCache, MAX_SUBTREE_ROWS, RowMask, SubtreeRows, SubtreeSearch, Sums, positions,
};
use crate::split::{BestSplit, CodeRule, Moments, Thresholds, is_above_rounding};

/// A node with up to this many rows starts a subtree of its own, whose rows fit one vector. That
/// changes only the speed.
const MAX_INNER_ROWS: usize = 8;

/// The buffers of a subtree, and of the inner subtree that is being grown within it.
#[derive(Default)]
pub(super) struct SubtreeWorkspace {
    levels: [Level; 2],
    features: Vec<u32>,
    thresholds: Vec<PendingThreshold>,
}

#[derive(Default)]
struct Level {
    rows: SubtreeRows,
    cache: CodeCache,
}

/// What a subtree borrows from the splitter of the whole tree.
pub(super) struct Borrowed<'a, 'c> {
    pub context: &'c ExactContext<'c>,
    /// Each leaf writes its rows back, so that they end up sorted by leaf as in the rest of the tree.
    pub sample: &'a mut Sample<'c>,
    /// The position in the sample of the next leaf's rows.
    pub next_position: usize,
    pub sampler: &'a mut Sampler,
    pub entries: &'a mut Vec<Entry>,
}

struct SmallNode {
    rows: RowMask,
    sums: Sums,
    /// The factor by which numeric targets were last quantized.
    scale: f64,
    rng: Rng,
}

/// `N` bounds the subtree's rows.
struct SmallSplitter<'s, 'a, 'c, S, const N: usize> {
    simd: S,
    tree: &'s mut Borrowed<'a, 'c>,
    level: &'s mut Level,
    inner_level: Option<&'s mut Level>,
    /// The features that a node has tried.
    features: &'s mut Vec<u32>,
    /// The thresholds of the splits so far, which the builder gets once the subtree is complete.
    thresholds: &'s mut Vec<PendingThreshold>,
    has_many_classes: bool,
}

impl SubtreeWorkspace {
    /// Grows the subtree on the sample's next `len` rows, of which there must be at most
    /// [`MAX_SUBTREE_ROWS`].
    #[simd]
    pub fn grow<S: Simd>(
        &mut self,
        simd: S,
        mut tree: Borrowed,
        len: usize,
        rng: Rng,
        limits: GrowthLimits,
        builder: &mut Builder,
    ) {
        let Self { levels: [level, inner_level], features, thresholds } = self;
        let rows = tree.sample.rows(tree.next_position..tree.next_position + len);
        let (first_class, last_class) = (rows.encoded_target(0), rows.encoded_target(len - 1));
        let mut has_many_classes = false;
        level.rows.len = 0;
        for position in 0..len {
            let (id, weight) = (rows.id(position), rows.copies(position));
            let (label, target) = if let Targets::Numbers { values, .. } = &tree.context.targets {
                // Adding zero gives both zeros the same bits.
                let bits = (values[id] + 0.0).to_bits();
                ((bits ^ bits >> 32) as i32, 0)
            } else {
                let class = rows.encoded_target(position);
                has_many_classes |= class != first_class && class != last_class;
                (class, if class == first_class { weight } else { 0 })
            };
            level.rows.push(id as i32, weight, label, target);
        }
        let sums = level.rows.sums::<S, MAX_SUBTREE_ROWS>(simd, level.rows.all());
        let mut root = SmallNode { rows: level.rows.all(), sums, scale: 1.0, rng };
        let (tree, inner_level) = (&mut tree, Some(inner_level));
        let mut splitter = SmallSplitter::<S, MAX_SUBTREE_ROWS> {
            simd,
            tree,
            level,
            inner_level,
            features,
            thresholds,
            has_many_classes,
        };
        splitter.quantize(&mut root);
        let first_node = builder.n_nodes();
        splitter.grow(root, limits, builder);
        // The values are read in a loop of their own, in which their cache misses overlap.
        let ExactContext { table, features, .. } = tree.context;
        let mut values = [[0.0; 2]; MAX_SUBTREE_ROWS];
        values
            .iter_mut()
            .zip(&*thresholds)
            .for_each(|(values, pending)| *values = pending.values(table, features));
        builder.set_thresholds(
            first_node,
            thresholds.drain(..).zip(values).map(|(pending, values)| pending.between(values)),
        );
    }
}

impl<S: Simd, const N: usize> SmallSplitter<'_, '_, '_, S, N> {
    #[inline(always)]
    fn grow(&mut self, root: SmallNode, limits: GrowthLimits, builder: &mut Builder) {
        self.level.cache.start(self.tree.context.table.columns.len());
        grow_depth_first(self, root, limits, builder);
    }

    /// Grows a node of at most [`MAX_INNER_ROWS`] rows on a copy of them.
    #[simd]
    fn grow_inner(
        &mut self,
        simd: S,
        node: &SmallNode,
        limits: GrowthLimits,
        builder: &mut Builder,
    ) {
        let Self {
            tree,
            level: Level { rows, .. },
            inner_level: Some(level),
            features,
            thresholds,
            has_many_classes,
            ..
        } = self
        else {
            unreachable!("only the outer subtree has an inner one");
        };
        level.rows.len = 0;
        for at in positions(node.rows) {
            level.rows.push(rows.ids.0[at], rows.weight(at), rows.labels.0[at], rows.targets.0[at]);
        }
        let root = SmallNode { rows: level.rows.all(), rng: node.rng.clone(), ..*node };
        let has_many_classes = *has_many_classes;
        SmallSplitter::<S, MAX_INNER_ROWS> {
            simd,
            tree,
            level,
            inner_level: None,
            features,
            thresholds,
            has_many_classes,
        }
        .grow(root, limits, builder);
    }

    /// Copies rows to the sample, where the next leaf's will be.
    #[inline(always)]
    fn write_back<'r>(
        rows: &SubtreeRows,
        mask: RowMask,
        sample: &'r mut Sample,
        start: usize,
    ) -> Rows<'r> {
        let mut end = start;
        for position in positions(mask) {
            *sample.ids.at_mut(end) = rows.ids.0[position];
            *sample.copies.at_mut(end) = rows.weight(position);
            *sample.encoded_targets.at_mut(end) = rows.labels.0[position];
            end += 1;
        }
        sample.rows(start..end)
    }

    /// Quantizes numeric targets for this node.
    #[inline(never)]
    fn quantize(&mut self, node: &mut SmallNode) {
        let Targets::Numbers { values, range, .. } = &self.tree.context.targets else { return };
        let rows = Self::write_back(
            &self.level.rows,
            node.rows,
            self.tree.sample,
            self.tree.next_position,
        );
        let mut quantized = [0; MAX_SUBTREE_ROWS];
        node.scale = Moments::of(rows, values).quantize(rows, values, *range, &mut quantized);
        node.sums.target = quantized.iter().sum();
        positions(node.rows)
            .zip(quantized)
            .for_each(|(at, target)| self.level.rows.targets.0[at] = target);
    }

    #[inline(always)]
    fn may_split(&self, node: &SmallNode) -> bool {
        let (context, rows) = (self.tree.context, &self.level.rows);
        if !context.is_large_enough(node.rows.count_ones() as usize, || node.sums.weight as usize) {
            return false;
        }
        if !rows.labels.is_constant::<S, N>(self.simd, node.rows) {
            return true;
        }
        // Different numbers can have the same hash.
        let Targets::Numbers { values, .. } = &context.targets else { return false };
        let first = values[rows.ids.first(node.rows) as usize];
        positions(node.rows).any(|position| values[rows.ids.0[position] as usize] != first)
    }

    /// Draws features as [`ExactContext::search`] does, and returns the best candidate.
    #[inline(always)]
    fn search(&mut self, node: &SmallNode) -> Option<Choice> {
        let (simd, Level { rows, cache }) = (self.simd, &mut *self.level);
        let Borrowed { context, sampler, .. } = self.tree;
        let (table, mut rng) = (&context.table, node.rng.clone());
        let min_features = context.min_features(node.rows.count_ones() as usize);
        let mut search = SubtreeSearch::<S, N>::new(
            simd,
            rows,
            node.rows,
            node.sums,
            context.min_leaf_rows,
            self.has_many_classes,
            self.features,
        );
        sampler.reset();
        for tried in 0..table.columns.len() {
            let feature = context.next_feature(tried, sampler, &mut rng);
            let codes = cache.get::<N>(table, rows, feature);
            if !codes.is_constant::<S, N>(simd, node.rows) {
                let missing_code = table.columns[feature].missing_code();
                match context.thresholds {
                    Thresholds::Random => {
                        search.add_random_threshold(feature, codes, missing_code, &mut rng)
                    }
                    _ => search.add_all_thresholds(feature, codes, missing_code),
                }
            }
            if tried + 1 >= min_features && search.score_pending() {
                return Some(search.choice());
            }
        }
        None
    }
}

impl<S: Simd, const N: usize> Splitter for SmallSplitter<'_, '_, '_, S, N> {
    type Node = SmallNode;

    #[inline(always)]
    fn find_split(&mut self, node: &mut SmallNode) -> Option<BestSplit> {
        if !self.may_split(node) {
            return None;
        }
        let Borrowed { context, sample, next_position, sampler, .. } = self.tree;
        if node.rows.count_ones() == 2
            && let Targets::Numbers { unit, .. } = context.targets
        {
            let rows = Self::write_back(&self.level.rows, node.rows, sample, *next_position);
            if let Some(split) = context.split_two_rows(rows, sampler, node.rng.clone()) {
                return Some(BestSplit { gain: split.gain * unit * unit, ..split });
            }
        }
        // Targets that were quantized for an ancestor may be too coarse for this node.
        let mut is_inherited = true;
        let Choice { score, feature, threshold, missing_left } = loop {
            let (choice, Sums { weight, target }) = (self.search(node)?, node.sums);
            let is_trusted = matches!(self.tree.context.targets, Targets::Classes { .. })
                || node.rows.count_ones() == 2
                || is_above_rounding(choice.score.into(), weight.into(), target.into());
            if is_trusted || !std::mem::take(&mut is_inherited) {
                break choice;
            }
            self.quantize(node);
        };
        let unit = match self.tree.context.targets {
            Targets::Numbers { unit, .. } => (unit / node.scale).powi(2),
            // Two classes are scored by one statistic, since the other would add the same.
            _ => f64::from(2 - i32::from(self.has_many_classes)),
        };
        let gain = f64::from(score) * unit / f64::from(node.sums.weight);
        let rule = CodeRule::Threshold(threshold);
        Some(BestSplit { gain, feature, rule, missing_left, n_left: 0, left_weight: 0.0 })
    }

    #[inline(always)]
    fn apply_split(&mut self, node: SmallNode, best_split: BestSplit) -> (Split, [SmallNode; 2]) {
        let BestSplit { feature, rule: CodeRule::Threshold(threshold), missing_left, .. } =
            best_split
        else {
            unreachable!("all features are numeric");
        };
        let (simd, Level { rows, cache }) = (self.simd, &mut *self.level);
        let ExactContext { table, thresholds, .. } = self.tree.context;
        let codes = cache.get::<N>(table, rows, feature);
        let missing =
            node.rows & codes.equal_to::<S, N>(simd, table.columns[feature].missing_code());
        let above = node.rows & codes.above::<S, N>(simd, threshold);
        let neighbours =
            [codes.max::<S, N>(simd, node.rows & !above), codes.min::<S, N>(simd, above)];
        let drawn = (*thresholds == Thresholds::Random).then_some(threshold);
        self.thresholds.push(PendingThreshold::new(
            table,
            feature,
            neighbours,
            drawn,
            #[inline(always)]
            |code| rows.ids.first(node.rows & codes.equal_to::<S, N>(simd, code)),
        ));

        let right_rows = if missing_left { above & !missing } else { above };
        let right = rows.sums::<S, N>(simd, right_rows);
        let left = Sums {
            weight: node.sums.weight - right.weight,
            target: node.sums.target - right.target,
        };
        let missing_left = if missing == 0 { left.weight > right.weight } else { missing_left };
        let [left_rng, right_rng] = node.rng.fork();
        let children = [
            SmallNode {
                rows: node.rows & !right_rows,
                sums: left,
                scale: node.scale,
                rng: left_rng,
            },
            SmallNode { rows: right_rows, sums: right, scale: node.scale, rng: right_rng },
        ];
        (Split { feature, rule: Rule::Threshold(0.0), missing_left }, children)
    }

    #[inline(always)]
    fn grow_whole(
        &mut self,
        node: &SmallNode,
        limits: GrowthLimits,
        builder: &mut Builder,
    ) -> bool {
        // A smaller subtree would not repay the copy.
        let is_inner =
            N > MAX_INNER_ROWS && (3..=MAX_INNER_ROWS).contains(&(node.rows.count_ones() as usize));
        if is_inner {
            self.grow_inner(self.simd, node, limits, builder);
        }
        is_inner
    }

    fn undo_split(&mut self, [left, right]: [SmallNode; 2]) -> SmallNode {
        SmallNode { rows: left.rows | right.rows, ..left }
    }

    #[inline(always)]
    fn leaf(&mut self, node: SmallNode, builder: &mut Builder) {
        let Borrowed { context, sample, next_position, entries, .. } = self.tree;
        let rows = Self::write_back(&self.level.rows, node.rows, sample, *next_position);
        *next_position += rows.len;
        builder.leaf(context.targets.leaf(rows, entries));
    }
}
