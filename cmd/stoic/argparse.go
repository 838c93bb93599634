package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// arguments are a command line or a configuration file, read as vLLM's argparse reads it.
// pflag can take neither "-tp 1" nor several values after one flag, and stops at the
// first mistake.
type arguments struct {
	flags    *pflag.FlagSet
	models   []string
	settings []setting
	mistakes []error
}

// setting is one value for a flag that exists.
type setting struct {
	name, value string
	// surplus marks a value after the first that follows one flag.
	surplus bool
}

// manyValued are the flags that take several values in a row, apart from those of vllmFlags.
var manyValued = []string{"api-key", "served-model-name", "allowed-media-domains", "allowed-origins", "lora-modules"}

func takesMany(flag *pflag.Flag) bool {
	return slices.Contains(manyValued, flag.Name) || flag.Value.Type() == vllmListType
}

func isSwitch(flag *pflag.Flag) bool { return flag.NoOptDefVal != "" }

func scanArguments(flags *pflag.FlagSet, args []string) *arguments {
	line := &arguments{flags: flags}
	for len(args) > 0 {
		word := args[0]
		args = args[1:]
		switch {
		case word == "--":
			line.models, args = append(line.models, args...), nil
		case isFlag(word):
			taken := line.scanFlag(word, args)
			args = args[taken:]
		default:
			line.models = append(line.models, word)
		}
	}
	return line
}

func isFlag(word string) bool { return strings.HasPrefix(word, "-") }

// scanFlag reads a flag, and returns how many of the words after it were its values.
func (a *arguments) scanFlag(word string, rest []string) (taken int) {
	typed, text, attached := strings.Cut(word, "=")
	if len(typed) > len("-O") && slices.Contains([]string{"-O", "-q"}, typed[:2]) { // as in -O3
		typed, text, attached = word[:2], word[2:], true
	}
	named, found := a.lookUp(typed)
	switch {
	case !found:
		return countValues(rest)
	case attached:
		a.add(named, text)
		return 0
	case isSwitch(named.Flag):
		a.add(named, "true")
		if len(rest) == 0 {
			return 0
		}
		return a.refuseTruthValue(typed, rest[0])
	case len(rest) == 0 || strings.HasPrefix(rest[0], "--"):
		a.refuse("%s needs a value", typed)
		return 0
	}
	taken = 1 // even if it starts with a dash, as -1 does
	if takesMany(named.Flag) {
		taken += countValues(rest[1:])
	}
	a.add(named, rest[:taken]...)
	return taken
}

func countValues(words []string) int {
	if next := slices.IndexFunc(words, isFlag); next >= 0 {
		return next
	}
	return len(words)
}

// refuseTruthValue keeps the word in "--switch false" from being taken for a MODEL.
func (a *arguments) refuseTruthValue(typed, next string) (taken int) {
	on, isTruth := truthValues[strings.ToLower(next)]
	switch {
	case !isTruth:
		return 0
	case strings.HasSuffix(a.settings[len(a.settings)-1].name, "enable-prefix-caching"):
		a.refuse("%s takes no value; write --enable-prefix-caching for on, or --no-enable-prefix-caching for off", typed)
	case on:
		a.refuse("%s takes no value; leave %s out", typed, next)
	default:
		a.refuse("%s takes no value; leave the flag out", typed)
	}
	return 1
}

var truthValues = map[string]bool{
	"true": true, "yes": true, "on": true, "1": true,
	"false": false, "no": false, "off": false, "0": false,
}

func (a *arguments) refuse(format string, args ...any) {
	a.mistakes = append(a.mistakes, fmt.Errorf(format, args...))
}

// namedFlag is a flag as it was typed.
type namedFlag struct {
	*pflag.Flag
	// keys lead into the flag's JSON, as in --speculative-config.method.
	keys []string
	// negated marks a switch that was typed with "no-" before it.
	negated bool
}

// lookUp finds a flag by its name, one of vLLM's other spellings, or a beginning that no
// other flag shares. It records a mistake if there is none.
func (a *arguments) lookUp(typed string) (_ namedFlag, found bool) {
	spelled, path, dotted := strings.Cut(typed, ".")
	spelled = strings.ReplaceAll(spelled, "_", "-")
	keys := strings.Split(cmp.Or(vllmSpellings[spelled], spelled), ".")
	name, long := strings.CutPrefix(keys[0], "--")
	if dotted {
		keys = append(keys, strings.Split(path, ".")...)
	}
	if len(name) == len("-i") && a.flags.ShorthandLookup(name[1:]) != nil && !long {
		name = a.flags.ShorthandLookup(name[1:]).Name
	}
	if flag := a.flags.Lookup(name); flag != nil {
		return namedFlag{Flag: flag, keys: keys[1:]}, true
	}
	if flag := a.flags.Lookup(strings.TrimPrefix(name, "no-")); flag != nil && isSwitch(flag) {
		return namedFlag{Flag: flag, keys: keys[1:], negated: true}, true
	}
	var longer []*pflag.Flag
	a.flags.VisitAll(func(flag *pflag.Flag) {
		if long && strings.HasPrefix(flag.Name, name) {
			longer = append(longer, flag)
		}
	})
	if len(longer) == 1 {
		return namedFlag{Flag: longer[0], keys: keys[1:]}, true
	}
	a.refuse("unknown flag: %s; see stoic %s --help", typed, a.flags.Name())
	return namedFlag{}, false
}

// add records the values that follow one flag.
func (a *arguments) add(flag namedFlag, values ...string) {
	for i, text := range values {
		on, isTruth := truthValues[strings.ToLower(text)]
		switch {
		case len(flag.keys) > 0:
			a.addKey(flag, text)
		case isSwitch(flag.Flag) && isTruth:
			a.settings = append(a.settings, setting{name: flag.Name, value: strconv.FormatBool(on != flag.negated)})
		case isSwitch(flag.Flag) && flag.Name != "help": // vLLM has --help=TOPIC
			a.refuse("--%s is a switch; want true or false", flag.Name)
		default:
			a.settings = append(a.settings, setting{name: flag.Name, value: text, surplus: i > 0})
		}
	}
}

// addKey sets one key in the JSON that a flag has been given so far.
func (a *arguments) addKey(flag namedFlag, text string) {
	if kind, _ := pflag.UnquoteUsage(flag.Flag); kind != "json" && kind != vllmOptionType {
		a.refuse("--%s holds no JSON object, so it has no keys", flag.Name)
		return
	}
	if a.last(flag.Name) == nil {
		a.settings = append(a.settings, setting{name: flag.Name, value: "{}"})
	}
	s, item := a.last(flag.Name), json.RawMessage(text)
	if !json.Valid(item) {
		item, _ = json.Marshal(text) // a string cannot fail
	}
	merged, err := withKey(json.RawMessage(s.value), flag.keys, item)
	if err != nil {
		a.refuse("--%s was given no JSON object in which to set %s", flag.Name, strings.Join(flag.keys, "."))
		return
	}
	s.value = string(merged)
}

func withKey(object json.RawMessage, keys []string, item json.RawMessage) (_ json.RawMessage, err error) {
	if len(keys) == 0 {
		return item, nil
	}
	var members map[string]json.RawMessage
	if len(object) > 0 {
		if err := json.Unmarshal(object, &members); err != nil {
			return nil, err
		}
	}
	if members == nil {
		members = map[string]json.RawMessage{}
	}
	if members[keys[0]], err = withKey(members[keys[0]], keys[1:], item); err != nil {
		return nil, err
	}
	return json.Marshal(members)
}

// eachKey visits the members of a JSON object that are not null. A string is given without
// its quotes, and any other value as JSON.
func eachKey(object string, visit func(key, value string) error) error {
	var members map[string]json.RawMessage
	if json.Unmarshal([]byte(object), &members) != nil {
		return errors.New(`want JSON: an object in single quotes, such as '{"key": "value"}'`)
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		text := string(members[key])
		if text == "null" {
			continue
		}
		_ = json.Unmarshal(members[key], &text) // leaves text alone unless it is a string
		if err := visit(key, text); err != nil {
			return err
		}
	}
	return nil
}

// last returns a flag's last setting, or nil.
func (a *arguments) last(name string) *setting {
	for i, s := range slices.Backward(a.settings) {
		if s.name == name {
			return &a.settings[i]
		}
	}
	return nil
}

// inherit takes from a file the flags that a does not set itself. So a list of keys on the
// command line replaces the file's, and does not add to it.
func (a *arguments) inherit(file *arguments) {
	inherited := slices.DeleteFunc(file.settings, func(s setting) bool {
		return a.last(s.name) != nil || s.name == "model" && len(a.models) > 0
	})
	for i := range inherited {
		inherited[i].surplus = false // a file's list cannot have swallowed a MODEL
	}
	a.settings, a.mistakes = append(inherited, a.settings...), append(file.mistakes, a.mistakes...)
}

// findModel looks for a MODEL that a flag with several values has swallowed. A line that
// names no other model, and has just one surplus value, gets that as its model if it looks
// like one. Anything less certain is refused: a wrong guess would make a model's name a
// key, or look a key up on the hub.
func (a *arguments) findModel() {
	isSurplus := func(s setting) bool { return s.surplus }
	i := slices.IndexFunc(a.settings, isSurplus)
	switch {
	case i < 0 || len(a.models) > 0 || a.last("model") != nil:
	case slices.ContainsFunc(a.settings[i+1:], isSurplus) || !looksLikeModel(a.settings[i].value):
		a.refuse("--%s takes several values, so put MODEL before it", a.settings[i].name)
	default:
		a.models = []string{a.settings[i].value}
		a.settings = slices.Delete(a.settings, i, i+1)
	}
}

func looksLikeModel(arg string) bool {
	if _, model, ok := cutName(arg); ok {
		arg = model
	}
	_, err := os.Stat(arg)
	return err == nil || strings.Contains(arg, "/")
}

// apply gives each flag its values, and goes on past those that are refused.
func (a *arguments) apply() {
	for _, s := range a.settings {
		if err := a.flags.Set(s.name, s.value); err != nil {
			a.mistakes = append(a.mistakes, err)
		}
	}
}
