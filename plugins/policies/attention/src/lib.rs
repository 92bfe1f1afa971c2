//! A transformer (Vaswani et al., 2017) over sets of entities, with no positions, and normalised before each layer.
//!
//! Each input of `[rows, features]` is a set, and each of its rows is a token. One more token, the summary, starts from
//! all the other inputs. The heads read the summary, unless they score the entities of the set that is chosen from.

use std::f32::consts::SQRT_2;

use sandlot_sdk::{
    Applied, Error, Head, Init, LayerNorm, Layout, Linear, Memory, Part, Policy, Request, Result, Shape, Tensor,
    Variable, decide, options, policy,
};

/// The score of attention to padding, whose weight is then exactly 0. It is finite, for drivers with fast math.
const IGNORED: f64 = -1e9;
/// The heads that score no entities, even if they have as many outputs.
const ABOUT_THE_WHOLE: [&str; 2] = ["value", "state"];

options! {
    struct Options {
        /// The length of each entity's vector.
        width: u32 = 32, 1..=4096;
        /// The heads of attention in each layer. It must divide `width`.
        heads: u32 = 2, 1..=64;
        /// The number of layers, each of attention and then a perceptron that is twice as wide as `width`.
        layers: u32 = 1, 1..=64;
        /// The part of the observation whose entities the action chooses among. By default, the environment's candidates.
        choose: String = "";
    }
}

/// An input whose rows are entities.
struct Set {
    /// Its position among the inputs.
    input: usize,
    /// The position of the input `NAME_mask`, which is 0 for each row of padding. Without one, padding is rows of zeros.
    mask: Option<usize>,
    /// The position of its first row among the tokens.
    first: u32,
    rows: u32,
    embed: Linear,
}

struct Layer {
    norms: [LayerNorm; 2],
    /// The weights of the queries, the keys and the values.
    projections: [Variable; 3],
    mix: Linear,
    widen: Linear,
    narrow: Linear,
}

impl Layer {
    fn new(name: &str, width: u32) -> Self {
        let projection =
            |part| Variable::parameter(&format!("{name}.{part}.weight"), &[width, width], Init::Orthogonal(1.0));
        Self {
            norms: [0, 1].map(|index| LayerNorm::new(&format!("{name}.norm{index}"), width)),
            projections: ["query", "key", "value"].map(projection),
            mix: Linear::new(&format!("{name}.mix"), width, width, 1.0),
            widen: Linear::new(&format!("{name}.widen"), width, 2 * width, SQRT_2),
            narrow: Linear::new(&format!("{name}.narrow"), 2 * width, width, 1.0),
        }
    }

    /// Updates the first `wanted` of `[tokens, width]`, from all the tokens that are `present`.
    fn apply(&self, tokens: Tensor, present: Tensor, heads: u32, wanted: u32) -> Tensor {
        let (width, normed) = (tokens.shape().dims[1], self.norms[0].apply(tokens));
        let project = |x: Tensor, weight: Variable, order: [u32; 3]| {
            x.linear(weight.read(), None).reshape(&[x.shape().dims[0], heads, width / heads]).permute(&order)
        };
        let [query, key, value] = self.projections;
        let query = project(normed.slice(0, 0, wanted), query, [1, 0, 2]) * f64::from(width / heads).sqrt().recip();
        let weights = present.select(query.matmul(project(normed, key, [1, 2, 0])), IGNORED).softmax();
        let attended = weights.matmul(project(normed, value, [1, 0, 2])).permute(&[1, 0, 2]).reshape(&[wanted, width]);

        let x = tokens.slice(0, 0, wanted) + self.mix.apply(attended);
        x + self.narrow.apply(self.widen.apply(self.norms[1].apply(x)).relu())
    }
}

enum Output {
    /// A head that reads the summary.
    Summary(Linear),
    /// A head with a score for each entity of the chosen set, and perhaps one more from the summary, for stopping.
    Choice { score: Linear, stop: Option<Linear> },
}

struct Attention {
    options: Options,
    inputs: Vec<Part>,
    sets: Vec<Set>,
    /// The position among `sets` of the one whose entities some head scores.
    chosen: Option<usize>,
    /// The positions of the inputs that the summary starts from.
    context: Vec<usize>,
    embed_context: Linear,
    layers: Vec<Layer>,
    norm: LayerNorm,
    outputs: Vec<Output>,
}

impl Policy for Attention {
    type Options = Options;

    fn new(options: Options, Request { inputs, heads, .. }: Request) -> Result<Self> {
        let width = options.width;
        if !width.is_multiple_of(options.heads) {
            let message = format!("`heads`, {}, must divide `width`, {width}", options.heads);
            return Err(Error::new(message).in_option("heads"));
        }
        let sets = find_sets(&inputs, width)?;
        let is_context = |&index: &usize| sets.iter().all(|set| set.input != index && set.mask != Some(index));
        let context = Vec::from_iter((0..inputs.len()).filter(is_context));
        let context_width: u32 = context.iter().map(|&index| inputs[index].space.choices()).sum();

        let is_chosen = |part: &Part| match options.choose.as_str() {
            "" => part.candidates().is_some(),
            name => part.name == name,
        };
        let chosen = sets.iter().position(|set| is_chosen(&inputs[set.input]));
        if chosen.is_none() && !options.choose.is_empty() {
            let names = Vec::from_iter(sets.iter().map(|set| format!("`{}`", inputs[set.input].name))).join(", ");
            let message = format!("there is no set `{}` to choose from, only {names}", options.choose);
            return Err(Error::new(message).in_option("choose"));
        }
        let is_for_actions = |head: &Head| head.size > 1 && !ABOUT_THE_WHOLE.contains(&&*head.name);
        let output = |head @ Head { name, size, gain, .. }: &Head| match chosen.map(|chosen| &sets[chosen]) {
            Some(set) if is_for_actions(head) && [set.rows, set.rows + 1].contains(size) => {
                decide(format!("a head `{name}` that scores each entity of `{}`", inputs[set.input].name));
                let stop = (*size > set.rows).then(|| Linear::new(&format!("{name}.stop"), width, 1, *gain));
                Output::Choice { score: Linear::new(name, width, 1, *gain), stop }
            }
            _ => {
                decide(format!("a head `{name}` that reads a summary of the sets"));
                Output::Summary(Linear::new(name, width, *size, *gain))
            }
        };
        let outputs = Vec::from_iter(heads.iter().map(output));
        let is_scored = outputs.iter().any(|output| matches!(output, Output::Choice { .. }));
        if !is_scored && !options.choose.is_empty() && heads.iter().any(is_for_actions) {
            let message =
                format!("no head has an output for each entity of `{}`, or one more than that", options.choose);
            return Err(Error::new(message).in_option("choose"));
        }
        Ok(Self {
            chosen: chosen.filter(|_| is_scored),
            embed_context: Linear::new("context", context_width + 1, width, 1.0),
            layers: (0..options.layers).map(|index| Layer::new(&format!("layer{index}"), width)).collect(),
            norm: LayerNorm::new("norm", width),
            options,
            inputs,
            sets,
            context,
            outputs,
        })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.options.width, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encoded = |index: usize| self.inputs[index].space.encode(inputs[index]);
        let one = Tensor::full(1.0, &Shape { dims: vec![1], ..inputs[0].shape() });
        let context = Vec::from_iter(self.context.iter().map(|&index| encoded(index).flatten()).chain([one]));
        let (mut tokens, mut present) =
            (vec![self.embed_context.apply(Tensor::concat(&context, 0)).unsqueeze(0)], vec![one]);
        for set in &self.sets {
            let entities = encoded(set.input).reshape(&self.inputs[set.input].space.dims()[..2]);
            let is_entity = set.mask.map_or_else(|| entities.abs().max_along(1), |mask| inputs[mask]).not_equal(0.0);
            tokens.push(set.embed.apply(is_entity.unsqueeze(-1).select(entities, 0.0)));
            present.push(is_entity);
        }

        // The last layer updates only the tokens that some head reads.
        let (mut tokens, present) = (Tensor::concat(&tokens, 0), Tensor::concat(&present, 0));
        let chosen = self.chosen.map(|chosen| &self.sets[chosen]);
        let (all, read) = (present.shape().dims[0], chosen.map_or(1, |set| set.first + set.rows));
        for (index, layer) in self.layers.iter().enumerate() {
            let wanted = if index + 1 == self.layers.len() { read } else { all };
            tokens = layer.apply(tokens, present, self.options.heads, wanted);
        }
        let tokens = self.norm.apply(tokens);

        let summary = tokens.at(0, 0);
        let output = |output: &Output| match output {
            Output::Summary(layer) => layer.apply(summary),
            Output::Choice { score, stop } => {
                // Padding is scored too, so that an agent with no action mask can learn to avoid it.
                let scores = score.apply(chosen.map_or(tokens, |set| tokens.slice(0, set.first, set.rows))).flatten();
                stop.map_or(scores, |stop| Tensor::concat(&[scores, stop.apply(summary)], 0))
            }
        };
        let outputs = if self.outputs.is_empty() { vec![summary] } else { self.outputs.iter().map(output).collect() };
        Applied { outputs, memory: Vec::new() }
    }
}

/// The inputs that are sets. It is an error if there is none.
fn find_sets(inputs: &[Part], width: u32) -> Result<Vec<Set>> {
    let (mut sets, mut first) = (Vec::new(), 1);
    for (input, Part { name, space, standardized, .. }) in inputs.iter().enumerate() {
        // A large set with uniform bounds looks like an image with one channel.
        let ([rows, features] | [rows, features, 1]) = space.dims()[..] else { continue };
        if *standardized {
            let problem = format!(
                "`{name}` is standardised entry by entry, so the order of its rows and their padding would matter"
            );
            return Err(Error::new(format!("{problem}; set `algorithm.normalize_obs = false`")).in_option("plugin"));
        }
        let mask = inputs.iter().position(|other| other.name == format!("{name}_mask"));
        if let Some(dims) = mask.map(|mask| inputs[mask].space.dims()).filter(|dims| *dims != [rows]) {
            let message = format!(
                "`{name}_mask` has the shape {dims:?}, and needs one flag for each of the {rows} rows of `{name}`"
            );
            return Err(Error::new(message).in_option("plugin"));
        }
        let padding = if mask.is_some() { format!("where `{name}_mask` is 0") } else { "that are all zeros".into() };
        decide(format!("attention over up to {rows} entities in `{name}`, leaving out rows {padding}"));
        sets.push(Set { input, mask, first, rows, embed: Linear::new(&format!("{name}.embed"), features, width, 1.0) });
        first += rows;
    }
    if sets.is_empty() {
        return Err(Error::new("no input is a set of [entities, features]; use `mlp`").in_option("plugin"));
    }
    Ok(sets)
}

policy!(Attention);
