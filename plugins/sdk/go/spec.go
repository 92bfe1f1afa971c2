package sandlot

import (
	"cmp"
	"encoding/json"
	"slices"
)

// A Part is a named piece of an observation or an action, with its space. Make one with [Box], [IntBox], [ByteBox],
// [Discrete], [MultiDiscrete] or [MultiBinary].
type Part struct {
	name, kind, dtype  string
	sizes              []int
	low, high          []float64
	masked, criticOnly bool
	features           []string
}

// Box is an array of float32 with this shape.
func Box(shape ...int) Part { return Part{kind: "box", dtype: "f32", sizes: shape} }

// IntBox is an array of int32 with this shape.
func IntBox(shape ...int) Part { return Part{kind: "box", dtype: "i32", sizes: shape} }

// ByteBox is an array of bytes with this shape, such as an image's height, width and channels.
func ByteBox(shape ...int) Part { return Part{kind: "box", dtype: "u8", sizes: shape} }

// Discrete is one integer, from 0 to n - 1.
func Discrete(n int) Part { return Part{kind: "discrete", dtype: "i32", sizes: []int{n}} }

// MultiDiscrete is an integer for each of several choices.
func MultiDiscrete(sizes ...int) Part {
	return Part{kind: "multi-discrete", dtype: "i32", sizes: sizes}
}

// MultiBinary is n switches, each 0 or 1.
func MultiBinary(n int) Part { return Part{kind: "multi-binary", dtype: "i32", sizes: []int{n}} }

// Named gives the part a name, which it needs if there are several.
func (part Part) Named(name string) Part {
	part.name = name
	return part
}

// Between bounds all of a box's values. A bound may be infinite.
func (part Part) Between(low, high float64) Part {
	return part.EachBetween([]float64{low}, []float64{high})
}

// EachBetween gives each of a box's values bounds of its own.
func (part Part) EachBetween(lows, highs []float64) Part {
	part.low, part.high = lows, highs
	return part
}

// Masked is for an action: each observation comes with a mask of the choices that are allowed.
func (part Part) Masked() Part {
	part.masked = true
	return part
}

// CriticOnly is for an observation: it hides the part from the policy.
func (part Part) CriticOnly() Part {
	part.criticOnly = true
	return part
}

// Features is for an observed box: it names each entry of the last axis.
func (part Part) Features(names ...string) Part {
	part.features = names
	return part
}

// width is how many numbers one value holds.
func (part *Part) width() int {
	if part.kind == "discrete" || part.kind == "multi-discrete" {
		return len(part.sizes)
	}
	product := 1
	for _, size := range part.sizes {
		product *= size
	}
	return product
}

func (part *Part) rowBytes() int {
	if part.dtype == "u8" {
		return part.width()
	}
	return 4 * part.width()
}

// choices is how many entries the part's mask has.
func (part *Part) choices() (sum int) {
	for _, size := range part.sizes {
		sum += size
	}
	return sum
}

// MarshalJSON gives the part as the host reads it.
func (part Part) MarshalJSON() ([]byte, error) {
	bounds := func(given []float64) []*float64 {
		all := make([]*float64, max(len(given), 1))
		for index, bound := range given {
			all[index] = finite(bound)
		}
		return all
	}
	space, sizes := map[string]any{"type": part.kind}, append([]int{}, part.sizes...)
	switch part.kind {
	case "box":
		space["dtype"], space["shape"], space["low"], space["high"] = part.dtype, sizes, bounds(part.low), bounds(part.high)
	case "multi-discrete":
		space["sizes"] = sizes
	default:
		space["n"] = part.choices()
	}
	return json.Marshal(map[string]any{
		"name": part.name, "space": space, "masked": part.masked, "critic_only": part.criticOnly,
		"features": append([]string{}, part.features...),
	})
}

// A Task is a level or a test case.
type Task struct {
	// ID is the task's name, which must not change between runs.
	ID string
	// Test holds the task out from training.
	Test bool
	// Baseline is the score of the heuristic that is to be beaten, if there is one.
	Baseline *float64
}

// Spec gives an environment's spaces, and what else the host must know of it.
type Spec struct {
	Observation, Action []Part
	// TimeLimit is the number of steps after which an episode is truncated; 0 for never.
	TimeLimit int
	// Metrics names the numbers that each episode reports at its end.
	Metrics []string
	Tasks   []Task
	// Minimize means that a lower score on a task is better. The score is the metric "score", or else the return.
	Minimize bool
	// MaxSlots is the most environments that share an instance of the plugin, and so its package variables; 0 for any number.
	MaxSlots int
}

// A Group is the agents of a game that have the same spaces.
type Group struct {
	Name string `json:"name"`
	// Teams has an entry for each of the group's agents, which is that agent's team.
	Teams       []int  `json:"teams"`
	Observation []Part `json:"observation"`
	Action      []Part `json:"action"`
}

// GameSpec gives a game's groups. Its other fields are those of a [Spec].
type GameSpec struct {
	Groups    []Group
	TimeLimit int
	Metrics   []string
	MaxSlots  int
}

// document is a Spec or a GameSpec as the host reads it.
type document struct {
	Format      int              `json:"format"`
	Observation []Part           `json:"observation,omitempty"`
	Action      []Part           `json:"action,omitempty"`
	Groups      []Group          `json:"groups,omitempty"`
	TimeLimit   int              `json:"time_limit,omitempty"`
	Metrics     []string         `json:"metrics,omitempty"`
	Tasks       []map[string]any `json:"tasks,omitempty"`
	Goal        string           `json:"goal,omitempty"`
	MaxSlots    int              `json:"max_slots,omitempty"`
}

// withNames gives a part that has no name the usual one.
func withNames(parts []Part, usual string) []Part {
	parts = slices.Clone(parts)
	for index := range parts {
		parts[index].name = cmp.Or(parts[index].name, usual)
	}
	return parts
}

func (spec Spec) document() document {
	all := GameSpec{nil, spec.TimeLimit, spec.Metrics, spec.MaxSlots}.document()
	all.Observation, all.Action = withNames(spec.Observation, "obs"), withNames(spec.Action, "action")
	for _, task := range spec.Tasks {
		split := "train"
		if task.Test {
			split = "test"
		}
		all.Tasks = append(all.Tasks, map[string]any{"id": task.ID, "split": split, "baseline": task.Baseline})
	}
	if spec.Minimize {
		all.Goal = "min"
	}
	return all
}

func (spec GameSpec) document() document {
	all := document{Format: 1, TimeLimit: spec.TimeLimit, Metrics: spec.Metrics, MaxSlots: spec.MaxSlots}
	for _, group := range spec.Groups {
		all.Groups = append(all.Groups, Group{group.Name, group.Teams, withNames(group.Observation, "obs"), withNames(group.Action, "action")})
	}
	return all
}
