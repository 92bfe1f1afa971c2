package sandlot

import (
	"errors"
	"fmt"
	"image"
	"image/color"
	"os"
	"slices"
)

// A slot is one of the environments that an instance runs.
type slot struct {
	rules rules
	// own is the pointer to the plugin's struct.
	own      any
	progress progress
	upcoming Start
}

// progress is what the SDK saves of an episode, beside the plugin's own fields.
type progress struct {
	start Start
	steps int
	// out says for each agent whether its own episode has ended.
	out []bool
}

// A seat is an agent's place: its group's table, and its position among that group's agents.
type seat struct {
	table  *table
	member int
}

func (own seat) row(slot int) int {
	return slot*len(own.table.Teams) + own.member
}

// An instance runs many episodes behind the batched interface.
type instance struct {
	spec   document
	slots  []slot
	tables []*table
	seats  []seat
	// The fields below are filled anew in each step. The flags are those of whole slots.
	actions               []Action
	steps                 []Step
	observation           Observation
	metrics               [][]float32
	terminated, truncated []byte
	cannotSave            bool
}

func open(spec document, count int) *instance {
	all := &instance{spec: spec, slots: make([]slot, count), metrics: make([][]float32, len(spec.Metrics))}
	for _, group := range spec.Groups {
		all.tables = append(all.tables, newTable(group, group.Name+"/", count))
	}
	if !all.isGame() {
		all.tables = []*table{newTable(Group{"", []int{0}, spec.Observation, spec.Action}, "", count)}
	}
	for _, table := range all.tables {
		for member := range table.Teams {
			all.seats = append(all.seats, seat{table, member})
		}
	}
	all.actions, all.steps = make([]Action, len(all.seats)), make([]Step, len(all.seats))
	all.terminated, all.truncated = make([]byte, count), make([]byte, count)
	return all
}

func (all *instance) isGame() bool {
	return len(all.spec.Groups) > 0
}

func flag(value bool) byte {
	if value {
		return 1
	}
	return 0
}

func (all *instance) observe(index, agent int) {
	seat := all.seats[agent]
	all.observation = Observation{seat.table, seat.row(index), 0, len(seat.table.Observation)}
	all.slots[index].rules.Observe(agent, &all.observation)
	all.observation.finish()
}

// offerTurns finds out which agents act in a slot's next step, and what they see.
func (all *instance) offerTurns(index int) {
	slot := &all.slots[index]
	for agent, seat := range all.seats {
		acts := !slot.progress.out[agent] && slot.rules.HasTurn(agent)
		seat.table.turns[seat.row(index)] = flag(acts)
		if acts {
			all.observe(index, agent)
			continue
		}
		for _, column := range seat.table.columns {
			clear(column.row(seat.row(index)))
		}
	}
}

// begin gives a slot a new episode, which has not been observed yet.
func (all *instance) begin(index int, start Start) {
	slot := &all.slots[index]
	slot.rules, slot.own = plugin.blank()
	slot.progress = progress{start: start, out: make([]bool, len(all.seats))}
	slot.rules.Reset(start)
}

func (all *instance) deliverRows() {
	for _, table := range all.tables {
		table.deliverRows()
	}
}

// advance takes a slot's step, and returns whether that has ended its episode for every agent.
func (all *instance) advance(index int) (over bool) {
	slot := &all.slots[index]
	for agent, seat := range all.seats {
		all.actions[agent] = Action{seat.table, seat.row(index), 0}
	}
	clear(all.steps)
	slot.rules.Step(all.actions, all.steps)
	slot.progress.steps++
	cut := false
	for agent, seat := range all.seats {
		if slot.progress.out[agent] {
			continue
		}
		step, table, row := all.steps[agent], seat.table, seat.row(index)
		step.Truncated = step.Truncated || slot.progress.steps == all.spec.TimeLimit
		table.rewards[row], table.terminated[row], table.truncated[row] = float32(step.Reward), flag(step.Terminated), flag(step.Truncated)
		if step.Terminated || step.Truncated {
			all.observe(index, agent)
			table.keep(row)
			slot.progress.out[agent], cut = true, cut || step.Truncated
		}
	}
	over = !slices.Contains(slot.progress.out, false)
	all.terminated[index], all.truncated[index] = flag(over && !cut), flag(over && cut)
	return over
}

// measure keeps the metrics of an episode that has ended.
func (all *instance) measure(own any) {
	var values []float64
	if measurer, ok := own.(Measurer); ok {
		values = measurer.Metrics()
	}
	if len(values) != len(all.metrics) {
		panic(fmt.Sprintf("the spec names %d metrics, and the method `Metrics() []float64` gives %d", len(all.metrics), len(values)))
	}
	for metric, value := range values {
		all.metrics[metric] = append(all.metrics[metric], float32(value))
	}
}

func (all *instance) step(actions [][]byte, idle []uint32) {
	for _, table := range all.tables {
		actions = table.receive(actions)
	}
	clear(all.terminated)
	clear(all.truncated)
	for index := range all.slots {
		if len(idle) > 0 && int(idle[0]) == index {
			idle = idle[1:]
			continue
		}
		if all.advance(index) {
			all.measure(all.slots[index].own)
			all.begin(index, all.slots[index].upcoming)
		}
		all.offerTurns(index)
	}
	for _, table := range all.tables {
		table.deliverStep()
	}
	if all.isGame() {
		put("terminated", all.terminated)
		put("truncated", all.truncated)
	}
	for metric, values := range all.metrics {
		put("metric."+all.spec.Metrics[metric], cast[byte](values))
		all.metrics[metric] = values[:0]
	}
	all.deliverRows()
}

// save gives each slot's state, or nothing if the plugin's fields cannot be saved.
func (all *instance) save() (states [][]byte) {
	for index := 0; index < len(all.slots) && !all.cannotSave; index++ {
		slot := &all.slots[index]
		state, _ := encode(nil, &slot.progress)
		state, err := encode(state, slot.own)
		if err != nil {
			fmt.Fprintf(os.Stderr, "episodes will restart on resuming, since %v\n", err)
			all.cannotSave = true
			return nil
		}
		states = append(states, state)
	}
	return states
}

func (all *instance) load(states [][]byte) {
	for index, state := range states {
		var saved progress
		state = decode(state, &saved)
		all.begin(index, saved.start)
		decode(state, all.slots[index].own)
		all.slots[index].progress = saved
		all.offerTurns(index)
	}
}

// render gives a slot's picture as red, green and blue bytes, row by row from the top.
func (all *instance) render(index int) (size image.Point, pixels []byte, err error) {
	renderer, ok := all.slots[index].own.(Renderer)
	if !ok {
		return size, nil, errors.New("it cannot be drawn: it has no method `Render() image.Image`")
	}
	picture := renderer.Render()
	bounds := picture.Bounds()
	for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
		for x := bounds.Min.X; x < bounds.Max.X; x++ {
			pixel := color.RGBAModel.Convert(picture.At(x, y)).(color.RGBA)
			pixels = append(pixels, pixel.R, pixel.G, pixel.B)
		}
	}
	return bounds.Size(), pixels, nil
}
