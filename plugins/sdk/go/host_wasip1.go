package sandlot

// This file is the canonical ABI of the world `stateful-environment`: how its calls look as core WebAssembly.

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

//go:wasmimport sandlot:plugin/results@1.1.0 put
func hostPut(column string, data unsafe.Pointer, size uint32)

//go:wasmimport sandlot:plugin/host@1.1.0 abort
func hostAbort(message string)

func put(column string, data []byte) {
	hostPut(column, unsafe.Pointer(unsafe.SliceData(data)), uint32(len(data)))
}

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

// arena is where the host puts a call's arguments. It lies outside Go's heap, because a plugin may call no import while
// the host is allocating, and the garbage collector calls one to read the clock.
var arena struct {
	start      unsafe.Pointer
	size, used uintptr
}

// The WASI adapter has taken its own memory from the arena while the runtime started. That must never be used again.
func init() {
	arena.size, arena.used = 0, 0
}

//go:wasmexport cabi_realloc
func reallocate(old unsafe.Pointer, oldSize, _, size uint32) unsafe.Pointer {
	room := (uintptr(size) + 15) &^ 15
	if arena.size == 0 || arena.used+room > arena.size {
		arena.size, arena.used = max(2*arena.size, room, 1<<16), 0
		arena.start = sbrk(arena.size)
	}
	block := unsafe.Add(arena.start, arena.used)
	arena.used += room
	copy(list[byte](block, size), list[byte](old, oldSize))
	return block
}

func list[T any](start unsafe.Pointer, length uint32) []T {
	return unsafe.Slice((*T)(start), length)
}

// A span is a string or a list within a record or a list: an address in the module's memory, and a length.
type span struct {
	address, length uint32
}

func byteLists(start unsafe.Pointer, length uint32) [][]byte {
	lists := make([][]byte, length)
	for index, own := range list[span](start, length) {
		lists[index] = list[byte](unsafe.Add(nil, own.address), own.length)
	}
	return lists
}

// wireStart is the record `start`.
type wireStart struct {
	slot    uint32
	seed    uint64
	hasTask bool
	task    uint32
}

func (own wireStart) start() Start {
	if !own.hasTask {
		return Start{Seed: own.seed}
	}
	return Start{own.seed, int(own.task)}
}

var (
	running *instance
	// answer is what the last call has returned, and kept holds all that it points to until the next call.
	answer [6]uint32
	kept   []unsafe.Pointer
)

func lend[T any](values []T) span {
	start := unsafe.Pointer(unsafe.SliceData(values))
	kept = append(kept, start)
	return span{uint32(uintptr(start)), uint32(len(values))}
}

// call does an export's work, which fills in the answer after its first word. That word says whether there is a failure.
func call(work func() error) unsafe.Pointer {
	defer abortOnPanic()
	answer, kept = [6]uint32{}, nil
	if err := work(); err != nil {
		var refusal OptionError
		var pointer *OptionError
		if !errors.As(err, &refusal) && errors.As(err, &pointer) {
			refusal = *pointer
		}
		message, option := lend([]byte(err.Error())), lend([]byte(refusal.Option))
		answer = [6]uint32{1, message.address, message.length, uint32(flag(option.length > 0)), option.address, option.length}
	}
	arena.used = 0
	return unsafe.Pointer(&answer)
}

func answerWith(own span) {
	answer[1], answer[2] = own.address, own.length
}

// abortOnPanic shows the user a panic's message, with the plugin's own frames.
func abortOnPanic() {
	problem := recover()
	if problem == nil {
		return
	}
	var counters [16]uintptr
	message, frames := fmt.Sprint(problem), runtime.CallersFrames(counters[:runtime.Callers(2, counters[:])])
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if home, _, _ := strings.Cut(frame.Function, "."); home != "runtime" && home != "sandlot" {
			message += fmt.Sprintf("\n    in %s at %s:%d", frame.Function, frame.File, frame.Line)
		}
	}
	hostAbort(message)
}

//go:wasmexport sandlot:plugin/plugin@1.1.0#describe
func exportDescribe() unsafe.Pointer {
	call(func() error {
		if plugin.spec == nil {
			panic("it exports no environment: call sandlot.Export in a function `init`, since `main` is never run")
		}
		text, err := describe()
		if err != nil {
			panic(err)
		}
		answerWith(lend(text))
		return nil
	})
	return unsafe.Pointer(&answer[1])
}

//go:wasmexport sandlot:plugin/live@1.1.0#set
func exportSet(name unsafe.Pointer, length uint32, value float64) {
	setLive(string(list[byte](name, length)), value)
	arena.used = 0
}

//go:wasmexport sandlot:plugin/environment@1.1.0#spec
func exportSpec(options unsafe.Pointer, length uint32) unsafe.Pointer {
	return call(func() error {
		spec, err := configure(list[byte](options, length))
		if err != nil {
			return err
		}
		text, err := json.Marshal(spec)
		answerWith(lend(text))
		return err
	})
}

//go:wasmexport sandlot:plugin/environment@1.1.0#open
func exportOpen(options unsafe.Pointer, length, slots uint32) unsafe.Pointer {
	return call(func() error {
		spec, err := configure(list[byte](options, length))
		if err == nil {
			running = open(spec, int(slots))
		}
		return err
	})
}

//go:wasmexport sandlot:plugin/environment@1.1.0#reset
func exportReset(starts unsafe.Pointer, count uint32) unsafe.Pointer {
	return call(func() error {
		for _, own := range list[wireStart](starts, count) {
			running.begin(int(own.slot), own.start())
			running.offerTurns(int(own.slot))
		}
		running.deliverRows()
		return nil
	})
}

//go:wasmexport sandlot:plugin/environment@1.1.0#step
func exportStep(actions unsafe.Pointer, parts uint32, upcoming unsafe.Pointer, starts uint32, idle unsafe.Pointer, resting uint32) unsafe.Pointer {
	return call(func() error {
		for _, own := range list[wireStart](upcoming, starts) {
			running.slots[own.slot].upcoming = own.start()
		}
		running.step(byteLists(actions, parts), list[uint32](idle, resting))
		return nil
	})
}

//go:wasmexport sandlot:plugin/environment-state@1.1.0#save
func exportSave() unsafe.Pointer {
	return call(func() error {
		var states []span
		for _, state := range running.save() {
			states = append(states, lend(state))
		}
		answerWith(lend(states))
		return nil
	})
}

//go:wasmexport sandlot:plugin/environment-state@1.1.0#load
func exportLoad(states unsafe.Pointer, count uint32) unsafe.Pointer {
	return call(func() error {
		running.load(byteLists(states, count))
		return nil
	})
}

//go:wasmexport sandlot:plugin/render@1.1.0#render
func exportRender(slot uint32) unsafe.Pointer {
	return call(func() error {
		size, pixels, err := running.render(int(slot))
		lent := lend(pixels)
		answer = [6]uint32{0, uint32(size.X), uint32(size.Y), lent.address, lent.length}
		return err
	})
}
