package main

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/stoic-llm/stoic/models/text"
)

// hyphenate lets every flag be spelled with _ or -.
func hyphenate(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
}

// parsed is a flag that a function reads into target.
type parsed[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
}

func value[T any](target *T, kind string, parse func(string) (T, error)) pflag.Value {
	return parsed[T]{target, kind, parse}
}

func (p parsed[T]) Type() string { return p.kind }

// String keeps pflag from printing a default: each usage line states its own.
func (p parsed[T]) String() string { return "" }

func (p parsed[T]) Set(text string) (err error) {
	*p.target, err = p.parse(text)
	return err
}

// isNone says that a templated command line for vLLM has left a flag's value out.
func isNone(text string) bool { return text == "" || text == "None" }

// orNone adapts a parser to give the zero value for those.
func orNone[T any](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (v T, err error) {
		if isNone(text) {
			return v, nil
		}
		return parse(text)
	}
}

// optional adapts a parser to a target whose nil means "not given".
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		v, err := parse(text)
		return &v, err
	}
}

func wholeNumber(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return n, nil
	}
}

func number(want string, accept func(float64) bool) func(string) (float64, error) {
	return func(text string) (float64, error) {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsInf(x, 0) || !accept(x) {
			return 0, errors.New("want a number " + want)
		}
		return x, nil
	}
}

// oneOf accepts the given names, and aliases for them.
func oneOf(aliases map[string]string, names ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if name, ok := aliases[text]; ok {
			return name, nil
		}
		if !slices.Contains(names, text) {
			return "", errors.New("want one of " + strings.Join(names, ", "))
		}
		return text, nil
	}
}

var (
	amountPattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([A-Za-z]*)$`)
	// units are vLLM's, in which a capital alone is binary, and the usual ones for bytes.
	units = map[string]int64{
		"": 1, "k": 1e3, "K": 1 << 10, "m": 1e6, "M": 1 << 20, "g": 1e9, "G": 1 << 30,
		"kB": 1e3, "MB": 1e6, "GB": 1e9, "Ki": 1 << 10, "KiB": 1 << 10, "Mi": 1 << 20, "MiB": 1 << 20, "Gi": 1 << 30, "GiB": 1 << 30,
	}
)

// parseAmount returns 0 unless text is a number and a unit that make a whole number.
func parseAmount(text string) int64 {
	if match := amountPattern.FindStringSubmatch(text); match != nil {
		if n, ok := new(big.Rat).SetString(match[1]); ok {
			n.Mul(n, big.NewRat(units[match[2]], 1))
			if n.IsInt() && n.Num().IsInt64() {
				return n.Num().Int64()
			}
		}
	}
	return 0
}

// parseCount reads a number of tokens as vLLM does: 8k is 8,000 and 8K is 8,192.
func parseCount(text string) (int, error) {
	n := parseAmount(text)
	if n < 1 || n > math.MaxInt32 || strings.ContainsAny(text, "Bi") {
		return 0, errors.New("want a count from 1 to 2147483647, such as 8192, 8K (8,192) or 8k (8,000)")
	}
	return int(n), nil
}

// parseSize reads bytes. A number that is small has most likely lost its unit.
func parseSize(text string) (int64, error) {
	n := parseAmount(text)
	if n < 64<<10 || n > 1<<40 {
		return 0, errors.New("want a size from 64KiB to 1024GiB, such as 512MiB or 2GiB")
	}
	return n, nil
}

// parseModelLen also takes vLLM's words for "as much as fits", which is our default.
func parseModelLen(text string) (int, error) {
	if text == "auto" || text == "-1" {
		return 0, nil
	}
	return parseCount(text)
}

// parseSeconds reads seconds or a duration.
func parseSeconds(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	interval, err := time.ParseDuration(text)
	if err != nil || interval < 0 {
		return 0, errors.New("want seconds or a duration, such as 45 or 45s")
	}
	return interval, nil
}

// parseKeepalive reads an interval. The flag spells "off" as 0, but server.Config
// takes 0 for its default, so that becomes a negative value.
func parseKeepalive(text string) (time.Duration, error) {
	interval, err := parseSeconds(text)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w, or 0 for off", err)
	case interval == 0:
		return -1, nil
	}
	return interval, nil
}

// fileName refuses an empty name, which usually comes from an unset shell variable.
func fileName(text string) (string, error) {
	if text == "" {
		return "", errors.New("want a file's name")
	}
	return text, nil
}

// readTemplate takes a file's name or Jinja source, and returns the source.
func readTemplate(typed string) (string, error) {
	data, err := os.ReadFile(typed)
	switch source := string(text.Decode(data)); {
	case err == nil && isBlank(source):
		return "", errors.New("the file is empty")
	case err == nil:
		return source, nil
	case strings.Contains(typed, "{{") || strings.Contains(typed, "{%"):
		return typed, nil
	}
	return "", fmt.Errorf("want Jinja source or a file of it (%w)", err)
}
