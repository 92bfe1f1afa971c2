// Uses all of the SDK, as gauge.py does its own.
package main

import (
	"fmt"
	"image"
	"math/rand/v2"

	"sandlot"
)

var (
	length = sandlot.Option("length", 4, "The steps in an episode.", sandlot.Between(1, 1000))
	pay    = sandlot.Option("pay", 1.0, "", sandlot.Live())
	label  = sandlot.Option("label", "plain", "")
	negate = sandlot.Option("negate", false, "")
	levels = sandlot.Option("levels", "none", "", sandlot.OneOf("none", "two"))
)

// A note is one step. The notes hold each kind of value that the SDK saves, and refer to each other in circles.
type note struct {
	text    string
	earlier *note
	gauge   *Gauge
	extra   any
}

type Gauge struct {
	rng         *rand.Rand
	steps, dice int
	last        []float32
	notes       map[int]*note
	newest      *note
	bonus       func() float64 `sandlot:"-"`
	// unsavable is set if the label is "closure".
	unsavable func()
}

func (*Gauge) Spec() (sandlot.Spec, error) {
	if *length == 13 {
		return sandlot.Spec{}, sandlot.OptionError{Option: "length", Message: "13 is unlucky"}
	}
	seen := sandlot.Box(4).EachBetween([]float64{-99, -99, -99, -99}, []float64{99, 98, 97, 96}).Features("one", "several", "switches", "dial")
	spec := sandlot.Spec{
		Observation: []sandlot.Part{seen.Named("seen"), sandlot.ByteBox(2, 2, 1).Named("picture"), sandlot.Discrete(100).CriticOnly().Named("dice")},
		Action: []sandlot.Part{
			sandlot.Discrete(3).Masked().Named("one"), sandlot.MultiDiscrete(2, 3).Named("several"),
			sandlot.MultiBinary(2).Named("switches"), sandlot.Box(1).Between(0, 1).Named("dial"),
		},
		TimeLimit: 6,
		Metrics:   []string{"letters"},
	}
	if *levels == "two" {
		spec.Tasks, spec.Minimize = []sandlot.Task{{ID: "easy", Baseline: new(0.0)}, {ID: "hard", Test: true}}, true
	}
	return spec, nil
}

func (gauge *Gauge) Reset(start sandlot.Start) {
	gauge.rng, gauge.last, gauge.notes = start.Rand(), make([]float32, 4), map[int]*note{}
	gauge.dice, gauge.bonus = gauge.rng.IntN(100), func() float64 { return float64(start.Task) }
	if *label == "closure" {
		gauge.unsavable = func() {}
	}
}

func (gauge *Gauge) Observe(observation *sandlot.Observation) {
	dice := gauge.dice
	for own := gauge.newest; own != nil; own = own.earlier {
		if own.gauge != gauge || gauge.notes[own.extra.([]int)[0]] != own {
			panic("loading has torn the notes apart")
		}
		dice += len(own.text)
	}
	observation.Floats(gauge.last...)
	observation.Bytes(byte(gauge.steps), 1, 2, 255)
	observation.Ints(dice % 100)
	observation.Mask(gauge.steps%3 != 0, gauge.steps%3 != 1, gauge.steps%3 != 2)
}

func (gauge *Gauge) Step(action sandlot.Action) sandlot.Step {
	several, switches := action.Part(1).Ints(), action.Part(2).Ints()
	gauge.last = []float32{float32(action.Choice()), float32(several[1]), float32(switches[0] + switches[1]), action.Part(3).Floats()[0]}
	gauge.steps, gauge.dice = gauge.steps+1, gauge.rng.IntN(100)
	gauge.newest = &note{fmt.Sprint(gauge.dice), gauge.newest, gauge, []int{gauge.steps}}
	gauge.notes[gauge.steps] = gauge.newest
	if *label == "raise" {
		stumble()
	}
	reward := *pay
	if *negate {
		reward = -reward
	}
	return sandlot.Step{Reward: gauge.bonus() + reward, Terminated: gauge.steps == *length}
}

func stumble() {
	fmt.Println("about to stumble")
	panic("missing")
}

func (*Gauge) Metrics() []float64 {
	return []float64{float64(len(*label))}
}

func (gauge *Gauge) Render() image.Image {
	canvas, steps := sandlot.NewCanvas(24, -1, 0, 5, 4), float64(gauge.steps)
	canvas.Rectangle(-2, 0, steps, 1, sandlot.Ink)
	canvas.Disc(steps, 3, 1.1, sandlot.Blue)
	canvas.Line(0, 1, 4, steps, 0.6, sandlot.Orange)
	canvas.Polygon([][2]float64{{-1, 4}, {1, 3}, {0, 1.4}}, sandlot.Ink)
	return canvas
}

func init() {
	sandlot.Register([]int{})
	sandlot.Export[Gauge](sandlot.Description{Summary: `Shows what it was "given"`})
}

func main() {}
