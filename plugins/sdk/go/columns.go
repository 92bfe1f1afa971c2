package sandlot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unsafe"
)

// A column is a part of the observation, or a mask. It has a row for each agent of each slot, and one for each episode
// that the current step has ended.
type column struct {
	part            *Part
	name, finalName string
	rowBytes        int
	rows, finals    []byte
}

func (own *column) row(index int) []byte {
	return own.rows[index*own.rowBytes:][:own.rowBytes]
}

// A table is all that the agents of one group exchange with the host. Its columns are the observation's, and then the masks.
type table struct {
	Group
	// prefix starts the names of the columns, and is empty outside a game.
	prefix                       string
	columns                      []column
	actions                      [][]byte
	rewards                      []float32
	terminated, truncated, turns []byte
	hasEndings                   bool
}

func newTable(group Group, prefix string, slots int) *table {
	rows := slots * len(group.Teams)
	own := &table{
		Group: group, prefix: prefix, actions: make([][]byte, len(group.Action)), rewards: make([]float32, rows),
		terminated: make([]byte, rows), truncated: make([]byte, rows), turns: make([]byte, rows),
	}
	add := func(part *Part, kind, finalKind string, rowBytes int) {
		name, finalName := prefix+kind+part.name, prefix+finalKind+part.name
		own.columns = append(own.columns, column{part, name, finalName, rowBytes, make([]byte, rows*rowBytes), nil})
	}
	for index, part := range group.Observation {
		add(&group.Observation[index], "obs.", "final.", part.rowBytes())
	}
	for index, part := range group.Action {
		if part.masked {
			add(&group.Action[index], "mask.", "final_mask.", part.choices())
		}
	}
	return own
}

// receive takes the group's action columns from the front of the host's, and returns the rest. It copies them, since a
// plugin may keep an action's slice.
func (own *table) receive(columns [][]byte) [][]byte {
	for part := range own.actions {
		own.actions[part] = bytes.Clone(columns[part])
	}
	return columns[len(own.actions):]
}

// keep makes a row the final observation and masks of an episode that has ended.
func (own *table) keep(row int) {
	for index := range own.columns {
		column := &own.columns[index]
		column.finals = append(column.finals, column.row(row)...)
	}
	own.hasEndings = true
}

// deliverStep delivers a step's rewards, endings and final observations, and clears them for the next step.
func (own *table) deliverStep() {
	put(own.prefix+"reward", cast[byte](own.rewards))
	clear(own.rewards)
	if !own.hasEndings {
		return
	}
	put(own.prefix+"terminated", own.terminated)
	put(own.prefix+"truncated", own.truncated)
	for index := range own.columns {
		column := &own.columns[index]
		put(column.finalName, column.finals)
		column.finals = column.finals[:0]
	}
	clear(own.terminated)
	clear(own.truncated)
	own.hasEndings = false
}

// deliverRows delivers the observations and masks, and in a game the turns.
func (own *table) deliverRows() {
	for _, column := range own.columns {
		put(column.name, column.rows)
	}
	if own.prefix != "" {
		put(own.prefix+"turn", own.turns)
	}
}

// cast views plain values as another type. WebAssembly is little-endian, as the columns are.
func cast[To, From bool | byte | int32 | float32](values []From) []To {
	var to To
	var from From
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(values))), uintptr(len(values))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

var methodOf = map[string]string{"f32": "Floats", "i32": "Ints", "u8": "Bytes"}

// An Observation takes the parts of what an agent sees, and the masks of its next action, each in the order of the spec.
type Observation struct {
	table *table
	row   int
	// part and mask are the positions of the next columns to write.
	part, mask int
}

// next gives the row of the next part, which must hold so many values of a type.
func (observation *Observation) next(dtype string, count int) []byte {
	if observation.part == len(observation.table.Observation) {
		panic(fmt.Sprintf("Observe writes more parts than the spec's %d", observation.part))
	}
	column := &observation.table.columns[observation.part]
	observation.part++
	if column.part.dtype != dtype {
		panic(fmt.Sprintf("the observation `%s` must be written with %s", column.part.name, methodOf[column.part.dtype]))
	}
	if count != column.part.width() {
		panic(fmt.Sprintf("the observation `%s` has %d values, where its space has %d", column.part.name, count, column.part.width()))
	}
	return column.row(observation.row)
}

// Floats writes the next part, which is a [Box].
func (observation *Observation) Floats(values ...float32) {
	copy(observation.next("f32", len(values)), cast[byte](values))
}

// Bytes writes the next part, which is a [ByteBox].
func (observation *Observation) Bytes(values ...byte) {
	copy(observation.next("u8", len(values)), values)
}

// Ints writes the next part, which is of any other kind.
func (observation *Observation) Ints(values ...int) {
	row := observation.next("i32", len(values))
	for index, value := range values {
		if int(int32(value)) != value {
			panic(fmt.Sprintf("the observation `%s` cannot hold %d", observation.table.Observation[observation.part-1].name, value))
		}
		binary.LittleEndian.PutUint32(row[4*index:], uint32(value))
	}
}

// Mask writes the mask of the next masked part of the action: whether each choice is allowed.
func (observation *Observation) Mask(allowed ...bool) {
	if observation.mask == len(observation.table.columns) {
		panic("Observe writes more masks than the action has masked parts")
	}
	column := &observation.table.columns[observation.mask]
	observation.mask++
	if len(allowed) != column.rowBytes {
		panic(fmt.Sprintf("the mask `%s` has %d values, where its space has %d", column.part.name, len(allowed), column.rowBytes))
	}
	copy(column.row(observation.row), cast[byte](allowed))
}

// finish panics unless every part and mask has been written.
func (observation *Observation) finish() {
	if observation.part < len(observation.table.Observation) {
		panic(fmt.Sprintf("Observe does not write `%s`", observation.table.Observation[observation.part].name))
	}
	if observation.mask < len(observation.table.columns) {
		panic(fmt.Sprintf("Observe writes no mask for `%s`", observation.table.columns[observation.mask].part.name))
	}
}

// An Action is what one agent does in a step. Its methods read the first part, or the one that [Action.Part] has chosen.
type Action struct {
	table     *table
	row, part int
}

// Part gives the part at this position in the spec.
func (action Action) Part(position int) Action {
	action.part = position
	return action
}

func (action Action) read(dtype string) []byte {
	part := &action.table.Action[action.part]
	if part.dtype != dtype {
		panic(fmt.Sprintf("the action `%s` must be read with %s", part.name, methodOf[part.dtype]))
	}
	size := part.rowBytes()
	return action.table.actions[action.part][action.row*size:][:size:size]
}

// Choice gives the choice in a [Discrete] space.
func (action Action) Choice() int { return int(action.Ints()[0]) }

// Floats gives the values of a [Box].
func (action Action) Floats() []float32 { return cast[float32](action.read("f32")) }

// Bytes gives the values of a [ByteBox].
func (action Action) Bytes() []byte { return action.read("u8") }

// Ints gives the values of a part of any other kind.
func (action Action) Ints() []int32 { return cast[int32](action.read("i32")) }
