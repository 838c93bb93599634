package weights

import (
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/kernels"
)

// Module is where a linear module of a decoder's layer, as transformers has it, lies in a layout.
type Module struct {
	Name   string
	Matrix kernels.Matrix
	// It is Rows of the matrix's stacked parts, from row First.
	First, Rows, Inputs int
	// RowPlaces says which of those rows holds each of transformers' rows, and InputPlaces
	// the same for the inputs. Nil stands for the same order.
	RowPlaces, InputPlaces []int
}

// Modules lists the linear modules of the decoder's layers, but for experts.
func (b *Builder) Modules() []Module { return b.modules }

// Place says what a matrix of a decoder's layer holds, where that is not simply the parts that it was declared with.
func (b *Builder) Place(matrix kernels.Matrix, modules ...Module) {
	b.modules = slices.DeleteFunc(b.modules, func(m Module) bool { return m.Matrix == matrix })
	b.addModules(matrix, modules)
}

// addModules records modules that follow one another in a matrix.
func (b *Builder) addModules(matrix kernels.Matrix, modules []Module) {
	first := 0
	for _, m := range modules {
		m.Matrix, m.First = matrix, first
		first += m.Rows
		if strings.HasPrefix(m.Name, LayerPrefix) {
			b.modules = append(b.modules, m)
		}
	}
}
