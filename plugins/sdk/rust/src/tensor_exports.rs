//! The WIT interface that a [`TensorEnvironment`] and a [`TensorGame`] both stand behind.

use crate::bindings::tensor_environment::{Guest, Outcome, Picture, Stepped, View};
use crate::bindings::types::Failure;
use crate::canvas::Canvas;
use crate::decisions::with_decisions;
use crate::options::{self, Options};
use crate::plugin::{Error, Exported, Result, opened, report_panics};
use crate::tensor::{Tensor, handles, wrapped};
use crate::tensor_environment::{TensorEnvironment, TensorGame, TensorStart, TensorState, TensorStep, TensorView};

/// Exports a [`TensorEnvironment`].
#[macro_export]
macro_rules! tensor_environment {
    (@$trait:ident, $plugin:ty, $rules:ident) => {
        type SandlotExports = $crate::export::Exported<$plugin>;

        impl $crate::export::Described for $plugin {
            fn description() -> String {
                $crate::export::describe::<<$plugin as $crate::$trait>::Options>(
                    [env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION")],
                    "environment",
                    &[&["tensor"][..], <$plugin as $crate::$trait>::ABILITIES].concat(),
                )
            }
        }

        impl $crate::export::RulesHome for $plugin {
            type Rules = $crate::export::$rules<$plugin>;

            fn home<R>(work: impl FnOnce(&mut Option<Self::Rules>) -> R) -> R {
                type Held = Option<$crate::export::$rules<$plugin>>;
                thread_local!(static HOME: std::cell::RefCell<Held> = const { std::cell::RefCell::new(None) });
                HOME.with_borrow_mut(work)
            }
        }

        $crate::bindings::plugin::export_plugin!(SandlotExports with_types_in $crate::bindings::plugin);
        $crate::bindings::tensor_environment::export_tensor_environment!(
            SandlotExports with_types_in $crate::bindings::tensor_environment
        );
    };
    ($plugin:ty) => {
        $crate::tensor_environment!(@TensorEnvironment, $plugin, OneAgent);
    };
}

/// Exports a [`TensorGame`].
#[macro_export]
macro_rules! tensor_game {
    ($plugin:ty) => {
        $crate::tensor_environment!(@TensorGame, $plugin, SeveralAgents);
    };
}

/// A type that has been passed to [`tensor_environment!`](crate::tensor_environment!) or [`tensor_game!`](crate::tensor_game).
pub trait RulesHome: TensorState {
    /// [`OneAgent`] or [`SeveralAgents`].
    type Rules: Rules<State = Self>;

    /// Gives `work` access to the options that this instance holds.
    fn home<R>(work: impl FnOnce(&mut Option<Self::Rules>) -> R) -> R;
}

/// A plugin's options, with its methods in the form that has any number of agents.
pub trait Rules: Sized {
    type Options: Options;
    type State: TensorState;

    /// Returns the spec too.
    fn open(options: Self::Options) -> Result<(Self, serde_json::Value)>;
    fn reset(&self, task: Tensor) -> Self::State;
    fn turns(&self, state: &Self::State) -> Vec<Tensor>;
    fn observe(&self, state: &Self::State, agent: usize, view: &mut TensorView);
    fn step(&self, state: &mut Self::State, actions: &[Vec<Tensor>]) -> Vec<TensorStep>;
    fn metrics(&self, state: &Self::State) -> Vec<Tensor>;
    fn render(&self, state: &<Self::State as TensorState>::Values) -> Option<Canvas>;
}

/// The options of a [`TensorEnvironment`].
pub struct OneAgent<E: TensorEnvironment>(E::Options);

impl<E: TensorEnvironment> Rules for OneAgent<E> {
    type Options = E::Options;
    type State = E;

    fn open(options: E::Options) -> Result<(Self, serde_json::Value)> {
        let spec = serde_json::to_value(E::spec(&options)?)?;
        Ok((Self(options), spec))
    }

    fn reset(&self, task: Tensor) -> E {
        E::reset(&self.0, TensorStart { task })
    }

    fn turns(&self, _: &E) -> Vec<Tensor> {
        vec![1.0.into()]
    }

    fn observe(&self, state: &E, _: usize, view: &mut TensorView) {
        state.observe(&self.0, view);
    }

    fn step(&self, state: &mut E, actions: &[Vec<Tensor>]) -> Vec<TensorStep> {
        vec![state.step(&self.0, &actions[0])]
    }

    fn metrics(&self, state: &E) -> Vec<Tensor> {
        state.metrics(&self.0)
    }

    fn render(&self, state: &E::Values) -> Option<Canvas> {
        E::render(state, &self.0)
    }
}

/// The options of a [`TensorGame`], and its number of agents.
pub struct SeveralAgents<G: TensorGame>(G::Options, usize);

impl<G: TensorGame> Rules for SeveralAgents<G> {
    type Options = G::Options;
    type State = G;

    fn open(options: G::Options) -> Result<(Self, serde_json::Value)> {
        let spec = G::spec(&options)?;
        Ok((Self(options, spec.groups.iter().map(|group| group.teams.len()).sum()), serde_json::to_value(spec)?))
    }

    fn reset(&self, _: Tensor) -> G {
        G::reset(&self.0)
    }

    fn turns(&self, state: &G) -> Vec<Tensor> {
        (0..self.1).map(|agent| state.has_turn(agent)).collect()
    }

    fn observe(&self, state: &G, agent: usize, view: &mut TensorView) {
        state.observe(&self.0, agent, view);
    }

    fn step(&self, state: &mut G, actions: &[Vec<Tensor>]) -> Vec<TensorStep> {
        state.step(&self.0, actions)
    }

    fn metrics(&self, state: &G) -> Vec<Tensor> {
        state.metrics(&self.0)
    }

    fn render(&self, state: &G::Values) -> Option<Canvas> {
        G::render(state, &self.0)
    }
}

type Answer<T> = std::result::Result<T, Failure>;

fn with_rules<P: RulesHome, R>(work: impl FnOnce(&P::Rules) -> R) -> Answer<R> {
    Ok(P::home(|home| opened(home).map(|rules| work(rules)))?)
}

impl<P: RulesHome> Guest for Exported<P> {
    fn open(options: String) -> Answer<String> {
        report_panics();
        let (rules, spec) = P::Rules::open(options::read(&options)?)?;
        P::home(|home| *home = Some(rules));
        Ok(with_decisions(spec))
    }

    fn reset(task: u32) -> Answer<Vec<(String, u32)>> {
        let fields = with_rules::<P, _>(|rules| handles(&rules.reset(Tensor(task)).fields()))?;
        Ok(P::FIELDS.iter().map(ToString::to_string).zip(fields).collect())
    }

    fn turns(state: Vec<u32>) -> Answer<Vec<u32>> {
        with_rules::<P, _>(|rules| handles(&rules.turns(&P::of(wrapped(state)))))
    }

    fn observe(state: Vec<u32>, agent: u32) -> Answer<View> {
        let mut view = TensorView::default();
        with_rules::<P, _>(|rules| rules.observe(&P::of(wrapped(state)), agent as usize, &mut view))?;
        Ok(View { observation: handles(&view.parts), masks: handles(&view.masks) })
    }

    fn step(state: Vec<u32>, actions: Vec<Vec<u32>>) -> Answer<Stepped> {
        let (mut state, actions) = (P::of(wrapped(state)), Vec::from_iter(actions.into_iter().map(wrapped)));
        let steps = with_rules::<P, _>(|rules| rules.step(&mut state, &actions))?;
        let outcome = |TensorStep { reward, terminated, truncated }| Outcome {
            reward: reward.0,
            terminated: terminated.0,
            truncated: truncated.0,
        };
        Ok(Stepped { state: handles(&state.fields()), outcomes: steps.into_iter().map(outcome).collect() })
    }

    fn metrics(state: Vec<u32>) -> Answer<Vec<u32>> {
        with_rules::<P, _>(|rules| handles(&rules.metrics(&P::of(wrapped(state)))))
    }

    fn render(state: Vec<Vec<f32>>) -> Answer<Picture> {
        let values = P::values(state.into_iter().map(|field| field.into_iter().map(f64::from).collect()).collect());
        let canvas = with_rules::<P, _>(|rules| rules.render(&values))?;
        let canvas = canvas.ok_or_else(|| Error::new("it cannot be drawn: it has no `render`"))?;
        Ok(Picture { width: canvas.size[0], height: canvas.size[1], pixels: canvas.pixels.into_flattened() })
    }
}
