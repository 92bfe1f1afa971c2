package sandlot

import (
	"cmp"
	"encoding"
	"encoding/binary"
	"fmt"
	oldrand "math/rand"
	"math/rand/v2"
	"reflect"
	"slices"
	"unsafe"
)

// registered has the types that an interface may hold, in the order of their registration.
var registered []reflect.Type

func init() {
	Register(false, 0, 0.0, "", new(rand.PCG), new(rand.ChaCha8), oldrand.NewSource(0))
}

// Register names, by a value of each, the types that an episode keeps in fields of an interface type. Call it in an init function.
//
// The SDK saves all of an episode's fields, exported or not, and follows its pointers, slices and maps. To load an
// episode, it calls Reset with the episode's [Start] and then overwrites the fields. A field with the tag `sandlot:"-"`
// is not saved, and so stays as Reset has made it. It must lie in the episode's struct, or in one that this holds by value.
//
// It cannot save a function, a channel, a type in an interface that has not been registered, or a pointer or a slice
// into the middle of something else that it saves. It then says so, and episodes restart when a run is resumed.
//
// An episode that is an [encoding.BinaryMarshaler] and an [encoding.BinaryUnmarshaler] saves and loads itself instead.
func Register(values ...any) {
	for _, value := range values {
		registered = append(registered, reflect.TypeOf(value))
	}
}

type selfSaving interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// A region is the memory that a pointer, a slice or a map refers to.
type region struct {
	start, size uintptr
	kind        reflect.Type
}

// A codec writes values to data, or if loading, reads them from it. One walk does both, so that they cannot disagree.
type codec struct {
	data    []byte
	loading bool
	// numbers gives each region that has been written its number, from 1.
	numbers map[region]int
	// loaded has the references that have been read, in the order of their numbers.
	loaded []reflect.Value
	// depth counts the references and interfaces that the walk is behind. Loading makes what lies there anew.
	depth int
	// field names the struct field that the walk is in, and err says why a value cannot be saved.
	field string
	err   error
}

// encode appends the value that root points to.
func encode(data []byte, root any) ([]byte, error) {
	if own, ok := root.(selfSaving); ok {
		more, err := own.MarshalBinary()
		return append(data, more...), err
	}
	pointer := reflect.ValueOf(root)
	walk := codec{data: data, numbers: map[region]int{regionOf(pointer): 1}}
	walk.value(pointer.Elem())
	return walk.data, cmp.Or(walk.err, walk.overlap())
}

// decode overwrites the value that root points to, and returns the data that follows it.
func decode(data []byte, root any) []byte {
	if own, ok := root.(selfSaving); ok {
		if err := own.UnmarshalBinary(slices.Clone(data)); err != nil {
			panic(err)
		}
		return nil
	}
	walk := codec{data: data, loading: true, loaded: []reflect.Value{reflect.ValueOf(root)}}
	walk.value(walk.loaded[0].Elem())
	return walk.data
}

func regionOf(reference reflect.Value) region {
	own := region{start: reference.Pointer(), kind: reference.Type()}
	switch reference.Kind() {
	case reflect.Pointer:
		own.size = own.kind.Elem().Size()
	case reflect.Slice:
		own.size = own.kind.Elem().Size() * uintptr(reference.Len())
	}
	return own
}

// overlap fails if two regions share memory, since they would be loaded as separate copies.
func (walk *codec) overlap() error {
	var regions []region
	for own := range walk.numbers {
		if own.size > 0 {
			regions = append(regions, own)
		}
	}
	slices.SortFunc(regions, func(a, b region) int { return cmp.Compare(a.start, b.start) })
	for index := 1; index < len(regions); index++ {
		if outer, inner := regions[index-1], regions[index]; inner.start < outer.start+outer.size {
			return fmt.Errorf("a %v and a %v share memory; keep an index in place of one", inner.kind, outer.kind)
		}
	}
	return nil
}

func (walk *codec) refuse(problem string) {
	if walk.err == nil {
		walk.err = fmt.Errorf("the field `%s` %s", walk.field, problem)
	}
}

// number writes a number and returns it, or returns the one that was written.
func (walk *codec) number(value int) int {
	if !walk.loading {
		walk.data = binary.AppendVarint(walk.data, int64(value))
		return value
	}
	read, size := binary.Varint(walk.data)
	walk.data = walk.data[size:]
	return int(read)
}

func (walk *codec) bytes(memory []byte) {
	if walk.loading {
		walk.data = walk.data[copy(memory, walk.data[:len(memory)]):]
	} else {
		walk.data = append(walk.data, memory...)
	}
}

func isNumber(kind reflect.Kind) bool {
	return kind >= reflect.Bool && kind <= reflect.Complex128
}

// value passes a value, which must be addressable.
func (walk *codec) value(value reflect.Value) {
	address := unsafe.Pointer(value.UnsafeAddr())
	// A value that is reached through an unexported field is read-only, unless it is taken from its address again.
	value = reflect.NewAt(value.Type(), address).Elem()
	switch kind := value.Kind(); {
	case isNumber(kind):
		walk.bytes(unsafe.Slice((*byte)(address), value.Type().Size()))
	case kind == reflect.String:
		text := make([]byte, walk.number(value.Len()))
		copy(text, value.String())
		walk.bytes(text)
		value.SetString(string(text))
	case kind == reflect.Array:
		walk.items(value)
	case kind == reflect.Struct:
		outer := walk.field
		for index := range value.NumField() {
			field := value.Type().Field(index)
			walk.field = field.Name
			if field.Tag.Get("sandlot") != "-" {
				walk.value(value.Field(index))
			} else if walk.depth > 0 && !value.Field(index).IsZero() {
				walk.refuse("has the tag `sandlot:\"-\"` behind a pointer, a slice, a map or an interface, where loading would lose it; hold its struct by value")
			}
		}
		walk.field = outer
	case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map:
		walk.depth++
		walk.reference(value)
		walk.depth--
	case kind == reflect.Interface:
		walk.depth++
		walk.boxed(value)
		walk.depth--
	case walk.loading:
		value.SetZero()
	case !value.IsNil():
		walk.refuse(fmt.Sprintf("holds a %v; if Reset can make it again, give it the tag `sandlot:\"-\"`", value.Type()))
	}
}

func (walk *codec) items(list reflect.Value) {
	if item := list.Type().Elem(); list.Len() > 0 && isNumber(item.Kind()) {
		walk.bytes(unsafe.Slice((*byte)(unsafe.Pointer(list.Index(0).UnsafeAddr())), item.Size()*uintptr(list.Len())))
		return
	}
	for index := range list.Len() {
		walk.value(list.Index(index))
	}
}

// copyOf passes a value that is not addressable, or if loading a new one of a type, and returns it.
func (walk *codec) copyOf(value reflect.Value, kind reflect.Type) reflect.Value {
	own := reflect.New(kind).Elem()
	if !walk.loading {
		own.Set(value)
	}
	walk.value(own)
	return own
}

// reference passes a pointer, a slice or a map as a number, which is 0 for nil. What it refers to follows the first time.
func (walk *codec) reference(value reflect.Value) {
	number, isNew, kind := 0, false, value.Type()
	if !walk.loading && !value.IsNil() {
		own := regionOf(value)
		// Slices of no bytes may differ in their lengths alone, so each gets a number of its own.
		if own.size == 0 && value.Kind() == reflect.Slice {
			own.start = uintptr(len(walk.numbers))
		}
		if isNew = walk.numbers[own] == 0; isNew {
			walk.numbers[own] = len(walk.numbers) + 1
		}
		number = walk.numbers[own]
	}
	number = walk.number(number)
	if walk.loading {
		if isNew = number > len(walk.loaded); number == 0 {
			value.SetZero()
		} else if !isNew {
			value.Set(walk.loaded[number-1])
		}
	}
	if !isNew {
		return
	}
	length := 0
	if value.Kind() != reflect.Pointer {
		length = walk.number(value.Len())
	}
	capacity := 0
	if value.Kind() == reflect.Slice {
		capacity = walk.number(value.Cap())
	}
	if walk.loading {
		made := blank(kind, length, capacity)
		value.Set(made)
		walk.loaded = append(walk.loaded, made)
	}
	switch value.Kind() {
	case reflect.Pointer:
		walk.value(value.Elem())
	case reflect.Slice:
		walk.items(value)
	default:
		walk.entries(value, length)
	}
}

// blank makes what a pointer, a slice or a map of this type refers to.
func blank(kind reflect.Type, length, capacity int) reflect.Value {
	switch kind.Kind() {
	case reflect.Pointer:
		return reflect.New(kind.Elem())
	case reflect.Slice:
		return reflect.MakeSlice(kind, length, capacity)
	default:
		return reflect.MakeMapWithSize(kind, length)
	}
}

func (walk *codec) entries(table reflect.Value, count int) {
	keys, values := table.Type().Key(), table.Type().Elem()
	if walk.loading {
		for range count {
			table.SetMapIndex(walk.copyOf(reflect.Value{}, keys), walk.copyOf(reflect.Value{}, values))
		}
		return
	}
	for entry := table.MapRange(); entry.Next(); {
		walk.copyOf(entry.Key(), keys)
		walk.copyOf(entry.Value(), values)
	}
}

// boxed passes an interface: the position of its type among the registered ones, or -1 for nil, and then its value.
func (walk *codec) boxed(value reflect.Value) {
	position := -1
	if !walk.loading && !value.IsNil() {
		if position = slices.Index(registered, value.Elem().Type()); position < 0 {
			walk.refuse(fmt.Sprintf("holds a %v in an interface; pass one to sandlot.Register", value.Elem().Type()))
			return
		}
	}
	if position = walk.number(position); position < 0 {
		value.SetZero()
	} else if own := walk.copyOf(value.Elem(), registered[position]); walk.loading {
		value.Set(own)
	}
}
