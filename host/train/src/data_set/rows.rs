//! Copies a data set's steps into the tables that a learner reads.

use sandlot_contract::{Error, Result, printable};
use sandlot_sandbox::{Experience, Recording};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Column, Engine, TableMut};

use super::DataSet;
use super::fields::Field;

/// The most unused arrays that are named, after the first.
const MAX_LISTED: usize = 7;

/// Where a column of the learner's gets its values.
#[derive(Clone, Copy)]
enum Origin {
    Field(Field),
    /// 1 at an episode's first step.
    Start,
    LastReward,
    /// Every step is valid.
    Valid,
    /// Every step is as likely to be drawn as any other.
    Chance,
}

/// The steps of a data set that a learner can use, numbered from 0.
///
/// In a data set with no next observations, that of a step is the observation of the step after it. A truncated step then
/// has none, and is left out if the learner reads them.
pub(crate) struct Rows {
    data: DataSet,
    columns: Vec<(Column, Origin)>,
    /// For each step that is left out, in order: how many usable steps come before it.
    skips: Vec<usize>,
}

impl Rows {
    /// Prepares to fill the columns `wanted`. It is an error if the data set cannot give one of them.
    pub fn new(data: DataSet, Recording { columns, graph, title, .. }: &Recording, wanted: &[Column]) -> Result<Self> {
        let each = |list: &[Column], field: fn(usize) -> Field| {
            Vec::from_iter(list.iter().enumerate().map(|(part, &column)| (column, Origin::Field(field(part)))))
        };
        let mut known = [
            each(&columns.observation, Field::Observation),
            each(&columns.next, Field::Next),
            each(&columns.action, Field::Action),
        ]
        .concat();
        for (part, (mask, next_mask)) in columns.mask.iter().zip(&columns.next_mask).enumerate() {
            known.extend(mask.map(|column| (column, Origin::Field(Field::Mask(part)))));
            known.extend(next_mask.map(|column| (column, Origin::Field(Field::NextMask(part)))));
        }
        known.extend(columns.valid.map(|column| (column, Origin::Valid)));
        known.extend([
            (columns.reward, Origin::Field(Field::Reward)),
            (columns.terminated, Origin::Field(Field::Terminated)),
            (columns.truncated, Origin::Field(Field::Truncated)),
            (columns.start, Origin::Start),
            (columns.last_reward, Origin::LastReward),
            (columns.chance, Origin::Chance),
        ]);
        if let Some(&unknown) = wanted.iter().find(|column| known.iter().all(|(own, _)| own != *column)) {
            let message = format!(
                "it learns from the column `{}`, which only its own acting gives",
                graph.column_spec(unknown).name
            );
            return Err(Error::new(message)
                .during(title)
                .key("data")
                .help("a data set has no such column, and no recurrent states; choose another algorithm, or a policy that is not recurrent"));
        }
        known.retain(|(column, _)| wanted.contains(column));

        let lacks_next =
            !data.columns.contains_key(&Field::Next(0)) && columns.next.iter().any(|own| wanted.contains(own));
        let skipped = (0..data.len).filter(|&row| lacks_next && data.ends(row) && !data.flag(Field::Terminated, row));
        let skips = Vec::from_iter(skipped.enumerate().map(|(earlier, row)| row - earlier));
        if skips.len() == data.len {
            let message = "every step of the data set is truncated, and it has no `next_observations` to go on from";
            return Err(Error::new(message).key("data"));
        }
        Ok(Self { data, columns: known, skips })
    }

    /// The number of usable steps.
    pub fn len(&self) -> usize {
        self.data.len - self.skips.len()
    }

    /// The checksum of the data set's file.
    pub fn digest(&self) -> u64 {
        self.data.digest
    }

    /// Sentences that say what is learned from.
    pub fn decisions(&self) -> Vec<String> {
        let (returns, skipped) = (self.data.returns(), self.skips.len());
        let (steps, episodes, mean) = (self.data.len, returns.len(), crate::episodes::mean(returns));
        let mut lines = vec![match self.data.has_gaps {
            true => format!("the data set has {steps} steps, which are not in the order of their episodes"),
            false => format!("the data set has {steps} steps in {episodes} episodes, with a mean return of {mean:.2}"),
        }];
        if let [first, others @ ..] = &self.data.unused[..] {
            let more = others.iter().take(MAX_LISTED).map(|key| format!(", `{key}`")).collect::<String>();
            let rest = if others.len() > MAX_LISTED { " and more" } else { "" };
            lines.push(printable(&format!("of its arrays, these are not used: `{first}`{more}{rest}")));
        }
        if skipped > 0 {
            lines.push(format!("{skipped} truncated steps are left out, since there are no `next_observations`"));
        }
        let is_absent_mask = |&(_, origin): &(Column, Origin)| matches!(origin, Origin::Field(mask @ Field::Mask(_)) if !self.data.columns.contains_key(&mask));
        if self.columns.iter().any(is_absent_mask) {
            lines.push("every action counts as allowed, since there are no `action_masks`".into());
        }
        lines
    }

    /// Copies the usable step with this number into a row of a table.
    pub fn copy(&self, number: usize, mut table: TableMut, index: usize) {
        let row_of = |number: usize| number + self.skips.partition_point(|&before| before <= number);
        let (data, row) = (&self.data, row_of(number));
        let (is_first, following) = (row == 0 || data.ends(row - 1), row + usize::from(!data.ends(row)));
        for &(column, origin) in &self.columns {
            let target = table.reborrow().row(column, index);
            let stored = match origin {
                Origin::Field(Field::Truncated) => {
                    let is_last = !data.ends(row) && row_of(number + 1) != row + 1;
                    Some(&[u8::from(data.flag(Field::Truncated, row) || is_last)][..])
                }
                Origin::Field(field @ Field::Next(part)) => {
                    data.get(field, row).or(data.get(Field::Observation(part), following))
                }
                Origin::Field(field @ Field::NextMask(part)) => {
                    data.get(field, row).or(data.get(Field::Mask(part), following).filter(|_| following > row))
                }
                Origin::Field(field) => data.get(field, row),
                Origin::Start => Some(&[u8::from(is_first)][..]),
                Origin::LastReward if is_first => Some(&[0; 4][..]),
                Origin::LastReward => data.get(Field::Reward, row - 1),
                Origin::Valid => None,
                Origin::Chance => Some(&1f32.to_le_bytes()[..]),
            };
            match stored {
                Some(bytes) => target.copy_from_slice(bytes),
                None => target.fill(1),
            }
        }
    }
}

impl Experience for Rows {
    fn sample(&mut self, key: Key, engine: &mut Engine) -> sandlot_tensor::Result<bool> {
        for index in 0..engine.table().batch() {
            let number = (u128::from(key.at(index as u64).bits()) * self.len() as u128) >> 64;
            self.copy(number as usize, engine.table_mut(), index);
        }
        engine.upload().map(|()| true)
    }

    fn prioritize(&mut self, _: &[f32]) {}
}
