//! The residual network of IMPALA (Espeholt et al., 2018) over each input of `[height, width, channels]`, and hidden
//! layers over those and all the other inputs.

use std::f32::consts::SQRT_2;

use sandlot_sdk::{
    Applied, Error, Heads, Init, Layout, Memory, Part, Policy, Request, Result, Stack, Tensor, Variable, decide,
    options, policy,
};

options! {
    struct Options {
        /// The channels of each stage. A stage is a convolution, pooling, and then residual blocks.
        channels: Vec<u32> = [16, 32, 32], 1..=4096;
        /// The residual blocks in each stage.
        blocks: u32 = 2, 0..=64;
        /// Halves the image's sides in each stage. Turn it off for a board, where every cell counts.
        pool: bool = true;
        /// The width of each hidden layer after the stages.
        hidden: Vec<u32> = [256], 1..=65_536;
    }
}

/// A convolution of 3x3 that keeps an image's size.
struct Conv3x3 {
    weight: Variable,
    bias: Variable,
}

impl Conv3x3 {
    fn new(name: &str, inputs: u32, outputs: u32, gain: f32) -> Self {
        Self {
            weight: Variable::parameter(&format!("{name}.weight"), &[3, 3, inputs, outputs], Init::Orthogonal(gain)),
            bias: Variable::parameter(&format!("{name}.bias"), &[outputs], Init::Fill(0.0)),
        }
    }

    fn apply(&self, x: Tensor) -> Tensor {
        x.conv2d(self.weight.read(), Some(self.bias.read()), (1, 1), (1, 1))
    }
}

struct Stage {
    entry: Conv3x3,
    blocks: Vec<[Conv3x3; 2]>,
}

/// The stages that one image goes through.
struct Tower {
    /// The image's height, width and channels.
    shape: [u32; 3],
    stages: Vec<Stage>,
    pool: bool,
    /// The number of values that the last stage leaves.
    features: u32,
}

impl Tower {
    fn new(&Options { ref channels, blocks, pool, .. }: &Options, name: &str, shape: [u32; 3]) -> Result<Self> {
        // With this gain on each block's last layer, the first features are about as large however many blocks there are.
        let residual_gain = (channels.len() as f32 * blocks as f32).sqrt().recip();
        let (mut dims, mut stages) = (shape, Vec::new());
        for (index, &outputs) in channels.iter().enumerate() {
            let conv = |layer: String, inputs, gain| {
                Conv3x3::new(&format!("{name}.stage{index}.{layer}"), inputs, outputs, gain)
            };
            let block = |number| {
                [("first", SQRT_2), ("second", residual_gain)]
                    .map(|(layer, gain)| conv(format!("block{number}.{layer}"), outputs, gain))
            };
            stages.push(Stage { entry: conv("entry".into(), dims[2], 1.0), blocks: (0..blocks).map(block).collect() });
            let side = |side: u32| if pool { side.div_ceil(2) } else { side };
            dims = [side(dims[0]), side(dims[1]), outputs];
        }
        decide(format!(
            "stages of {channels:?} channels over `{name}`, with {blocks} residual blocks each, which leave {dims:?}"
        ));
        let features = dims.into_iter().try_fold(1, u32::checked_mul).filter(|&features| features < 1 << 24);
        let too_much = || Error::new(format!("the stages leave {dims:?} of `{name}`, which is too much"));
        Ok(Self { shape, stages, pool, features: features.ok_or_else(|| too_much().in_option("channels"))? })
    }

    fn apply(&self, image: Tensor) -> Tensor {
        let mut x = image.reshape(&self.shape);
        for Stage { entry, blocks } in &self.stages {
            x = entry.apply(x);
            if self.pool {
                x = x.max_pool2d((3, 3), (2, 2), (1, 1));
            }
            for [first, second] in blocks {
                x += second.apply(first.apply(x.relu()).relu());
            }
        }
        x.relu()
    }
}

struct ResNet {
    /// Each input, with its tower if it is an image.
    inputs: Vec<(Part, Option<Tower>)>,
    stack: Stack,
    heads: Heads,
}

impl Policy for ResNet {
    type Options = Options;

    fn new(options: Options, request: Request) -> Result<Self> {
        if options.channels.is_empty() {
            return Err(Error::new("`channels` needs an entry for at least one stage").in_option("channels"));
        }
        let has_channels = request.inputs.iter().any(|part| part.space.dims().len() == 3);
        let (mut inputs, mut width) = (Vec::new(), 0);
        for part in request.inputs {
            let tower = match part.space.dims()[..] {
                [height, width, channels] => Some(Tower::new(&options, &part.name, [height, width, channels])?),
                [height, width] if !has_channels => Some(Tower::new(&options, &part.name, [height, width, 1])?),
                _ => None,
            };
            width += tower.as_ref().map_or(part.space.choices(), |tower| tower.features);
            inputs.push((part, tower));
        }
        if inputs.iter().all(|(_, tower)| tower.is_none()) {
            return Err(Error::new("no input is an image of [height, width, channels]; use `mlp`").in_option("plugin"));
        }
        decide(format!("{width} features, and relu layers of {:?}", options.hidden));
        let stack = Stack::new(width, &options.hidden, Tensor::relu, false);
        Ok(Self { inputs, heads: Heads::new(&request.heads, stack.features), stack })
    }

    fn layout(&self) -> Layout {
        Layout::new(self.stack.features, Vec::new())
    }

    fn apply(&self, inputs: &[Tensor], _: &Memory) -> Applied {
        let encode = |((part, tower), &x): (&(Part, Option<Tower>), &Tensor)| {
            let x = part.space.encode(x);
            tower.as_ref().map_or(x, |tower| tower.apply(x)).flatten()
        };
        let features = Tensor::concat(&Vec::from_iter(self.inputs.iter().zip(inputs).map(encode)), 0);
        Applied { outputs: self.heads.apply(self.stack.apply(features)), memory: Vec::new() }
    }
}

policy!(ResNet);
