package sandlot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
)

// OptionValue lists the types that an option can have.
type OptionValue interface {
	bool | int | float64 | string | []int | []float64 | []string
}

type option struct {
	Name    string   `json:"name"`
	Help    string   `json:"help"`
	Type    string   `json:"type"`
	Default any      `json:"default"`
	Min     *float64 `json:"min,omitempty"`
	Max     *float64 `json:"max,omitempty"`
	Choices []string `json:"choices,omitempty"`
	Live    bool     `json:"live"`
	// value points to the option's variable.
	value any
}

var options = []*option{}

var optionTypes = map[string]string{
	"bool": "bool", "int": "int", "float64": "float", "string": "string",
	"[]int": "ints", "[]float64": "floats", "[]string": "strings",
}

// Option declares an option with a default value, as the package flag does. Keep the result in a package variable. It
// points to the option's value, which is set before Spec is called.
func Option[T OptionValue](name string, value T, help string, rules ...Rule) *T {
	declared := &option{Name: name, Help: help, Type: optionTypes[fmt.Sprintf("%T", value)], Default: value, value: &value}
	if text, _ := json.Marshal(value); string(text) == "null" {
		declared.Default = []int{}
	}
	for _, rule := range rules {
		rule(declared)
	}
	options = append(options, declared)
	return &value
}

// A Rule says more about an option.
type Rule func(*option)

// Between gives a number inclusive bounds.
func Between(low, high float64) Rule {
	return func(own *option) { own.Min, own.Max = finite(low), finite(high) }
}

// AtLeast gives a number an inclusive lower bound.
func AtLeast(low float64) Rule {
	return Between(low, math.Inf(1))
}

// OneOf lists the values that a string may have.
func OneOf(choices ...string) Rule {
	return func(own *option) { own.Choices = choices }
}

// Live lets a float64 be put on a schedule.
func Live() Rule {
	return func(own *option) { own.Live = true }
}

// An OptionError says what is wrong with an option. The user is shown its line in the config.
type OptionError struct {
	Option, Message string
}

func (err OptionError) Error() string {
	return err.Message
}

// finite gives nil, which JSON writes as null, for a bound that is infinite.
func finite(bound float64) *float64 {
	if math.IsInf(bound, 0) {
		return nil
	}
	return &bound
}

// name is the plugin's name, which the linker sets.
var name string

func describe() ([]byte, error) {
	abilities := []string{}
	if plugin.Deterministic {
		abilities = append(abilities, "deterministic")
	}
	return json.Marshal(map[string]any{
		"format": 1, "kind": "environment", "name": name, "version": cmp.Or(plugin.Version, "0.1.0"),
		"summary": plugin.Summary, "abilities": abilities, "options": options,
	})
}

// configure sets the options from the host's JSON, and gets the spec.
func configure(text []byte) (document, error) {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		return document{}, err
	}
	for _, own := range options {
		if err := json.Unmarshal(given[own.Name], own.value); err != nil {
			return document{}, OptionError{own.Name, err.Error()}
		}
	}
	return plugin.spec()
}

func setLive(name string, value float64) {
	for _, own := range options {
		if number, ok := own.value.(*float64); ok && own.Name == name {
			*number = value
		}
	}
}
