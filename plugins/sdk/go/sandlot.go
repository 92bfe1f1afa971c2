// Package sandlot is for writing Sandlot environments in Go.
//
// Write a struct whose pointer is an [Environment] or a [Game], and pass it to [Export] or [ExportGame] in an init
// function. A value of the struct is one episode. The SDK runs many side by side, applies the time limit, and saves
// their fields as [Register] describes.
package sandlot

import (
	"image"
	"math/rand/v2"
)

// An Environment is one episode of a problem with one agent. It may also be a [Measurer] and a [Renderer].
type Environment interface {
	// Spec gives the spaces, under the options. It is called on a zero value, and may return an [OptionError].
	Spec() (Spec, error)
	// Reset begins an episode in a zero value. All the episode's randomness must come from start.
	Reset(start Start)
	// Observe writes what the agent sees now.
	Observe(observation *Observation)
	// Step takes one step. The action lies within its space.
	Step(action Action) Step
}

// A Game is one episode of a problem with several agents, which are numbered from 0 through the groups. It is over when
// it has ended for them all. It may also be a [Measurer] and a [Renderer].
type Game interface {
	// Spec gives the groups, under the options. It is called on a zero value, and may return an [OptionError].
	Spec() (GameSpec, error)
	// Reset begins an episode in a zero value. All the episode's randomness must come from start.
	Reset(start Start)
	// HasTurn says whether an agent acts in the next step.
	HasTurn(agent int) bool
	// Observe writes what an agent sees: on its turn, and when its episode ends.
	Observe(agent int, observation *Observation)
	// Step takes one step, and says in steps what it leads to for each agent, on its turn or not. The steps come with
	// no reward and no end. An agent's action means nothing unless it is that agent's turn.
	Step(actions []Action, steps []Step)
}

// A Measurer reports numbers when its episode ends.
type Measurer interface {
	// Metrics gives a value for each of the spec's metrics.
	Metrics() []float64
}

// A Renderer can be filmed by `sandlot eval --record`.
type Renderer interface {
	// Render draws the episode as it is now, for example on a [Canvas].
	Render() image.Image
}

// Start says how an episode begins.
type Start struct {
	Seed uint64
	// Task is the position of the episode's task in the spec's list; 0 if there are none.
	Task int
}

// Rand makes a generator for the episode. Keep it in a field, if steps are random too.
func (start Start) Rand() *rand.Rand {
	return rand.New(rand.NewPCG(start.Seed, 0))
}

// Step is what a step leads to.
type Step struct {
	Reward float64
	// Terminated means that the episode is over by its own rules: nothing more could be earned.
	Terminated bool
	// Truncated means that the episode is cut short: it could have gone on.
	Truncated bool
}

// Description is what a plugin says about itself.
type Description struct {
	Summary string
	// Version is "0.1.0" if it is left out.
	Version string
	// Deterministic means that episodes are meant not to depend on their seeds.
	Deterministic bool
}

// plugin is what has been exported. An Environment is run as a game of one agent, whose group has no name.
var plugin struct {
	Description
	spec func() (document, error)
	// blank makes a zero episode. own is the pointer to the plugin's struct.
	blank func() (game rules, own any)
}

// rules is the part of a Game that plays an episode.
type rules interface {
	Reset(start Start)
	HasTurn(agent int) bool
	Observe(agent int, observation *Observation)
	Step(actions []Action, steps []Step)
}

// alone gives an Environment the rules of a game.
type alone struct{ Environment }

func (alone) HasTurn(int) bool                            { return true }
func (own alone) Observe(_ int, observation *Observation) { own.Environment.Observe(observation) }
func (own alone) Step(actions []Action, steps []Step)     { steps[0] = own.Environment.Step(actions[0]) }

// Export makes the struct T the plugin's environment: sandlot.Export[Walk](description).
func Export[T any, P interface {
	*T
	Environment
}](description Description) {
	plugin.Description = description
	plugin.spec = func() (document, error) {
		spec, err := P(new(T)).Spec()
		return spec.document(), err
	}
	plugin.blank = func() (rules, any) {
		own := P(new(T))
		return alone{own}, own
	}
}

// ExportGame makes the struct T the plugin's game.
func ExportGame[T any, P interface {
	*T
	Game
}](description Description) {
	plugin.Description = description
	plugin.spec = func() (document, error) {
		spec, err := P(new(T)).Spec()
		return spec.document(), err
	}
	plugin.blank = func() (rules, any) {
		own := P(new(T))
		return own, own
	}
}
