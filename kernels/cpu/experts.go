package cpu

import (
	"math"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
)

// mixture is a layer's experts. Each choice of an expert by a row gets a row of its own
// in hidden and outputs, where one expert's rows lie together as a [batch]. So an
// expert's weights are read once in a step, by the same products as a dense layer's.
type mixture struct {
	kernels.MixtureShape
	*mixtureGrids
}

// mixtureGrids are shared by all the mixtures of one size.
type mixtureGrids struct{ hidden, outputs grid }

// placeMixtures also returns the most rows that a product of theirs can have.
func placeMixtures(layout *kernels.Layout, stepRows int, a *arena) (mixtures []mixture, mostRows int) {
	grids := map[[3]int]*mixtureGrids{}
	for _, shape := range layout.Mixtures {
		choices, down := stepRows*shape.Chosen, &layout.Matrices[shape.Down[0]-1]
		rows := choices + min(choices, len(shape.Up))*(tileRows-1) // each batch starts a tile
		size := [3]int{rows, down.Inputs, down.Rows()}
		if grids[size] == nil {
			grids[size] = &mixtureGrids{a.gatherable(layout, rows, down.Inputs), a.grid(rows, down.Rows())}
		}
		mixtures, mostRows = append(mixtures, mixture{shape, grids[size]}), max(mostRows, rows)
	}
	return mixtures, mostRows
}

// route is one of a row's choices.
type route struct {
	expert int
	weight float32
	place  int // its row in the mixture's grids
}

// routing is a step's choices in one mixture.
type routing struct {
	routes   []route // Chosen for each row, the highest score first
	next     []int   // for each expert, its count of rows and then the next free place
	sources  []int   // for each place, the step's row
	up, down []batch
}

func (r *runner) Mix(dst, src, scores, shared kernels.Buffer, layer kernels.Mixture) {
	m, routing, scored := &r.mixtures[layer-1], &r.routing, r.buffer(scores)
	routing.routes = resized(routing.routes, len(r.step.Tokens)*m.Chosen)
	routesOf := func(row int) []route { return routing.routes[row*m.Chosen:][:m.Chosen] }
	r.eachRow(func(s *scratch, row int) {
		r.route(routesOf(row), scored.row(row)[:len(m.Up)], m.Normalised, s.sums)
	})
	routing.group(m, r.matrices)

	r.gathered(&m.hidden, len(routing.sources), r.shares[m.Up[0]-1], func(own *grid) {
		r.multiplyBatches(own, &r.buffers[src-1], routing.sources, routing.up)
	})
	r.multiplyBatches(&m.outputs, &m.hidden, nil, routing.down)

	r.gathered(&r.buffers[dst-1], len(r.step.Tokens), r.shares[m.Down[0]-1], func(own *grid) {
		r.eachRow(func(_ *scratch, row int) {
			sum := own.row(row)[:m.outputs.padded]
			clear(sum)
			for _, route := range routesOf(row) {
				r.isa.blend(sum, m.outputs.row(route.place), 1, route.weight)
			}
		})
	})
	if shared != 0 {
		to, sharedOutput := r.buffer(dst), r.buffer(shared)
		r.eachRow(func(_ *scratch, row int) {
			r.isa.blend(to.row(row), sharedOutput.row(row), 1, sigmoid(scored.row(row)[len(m.Up)]))
		})
	}
}

// route picks one row's experts and weighs them. It overwrites spare.
func (r *runner) route(routes []route, scores []float32, normalised bool, spare []float32) {
	// An insertion sort of the best so far. A later expert must beat an earlier one.
	for expert, score := range scores {
		rank := min(expert, len(routes))
		for ; rank > 0 && score > scores[routes[rank-1].expert]; rank-- {
			if rank < len(routes) {
				routes[rank] = routes[rank-1]
			}
		}
		if rank < len(routes) {
			routes[rank].expert = expert
		}
	}

	terms := spare[:roundUp(len(scores), panelColumns)]
	fill(terms[copy(terms, scores):], minusInfinity)
	top := r.isa.maximum(terms)
	total := r.isa.expSum(terms, terms, top, 1)
	if normalised {
		total = 0
		for _, route := range routes {
			total += terms[route.expert]
		}
	}
	if !finite(top) {
		total = float32(math.NaN())
	}
	for i := range routes {
		routes[i].weight = terms[routes[i].expert] / total
	}
}

// group gives each route its place, and lists a batch for each expert that was chosen.
func (g *routing) group(m *mixture, matrices [][]piece) {
	g.next, g.up, g.down = resized(g.next, len(m.Up)), g.up[:0], g.down[:0]
	clear(g.next)
	for _, route := range g.routes {
		g.next[route.expert]++
	}
	end := 0
	for expert, count := range g.next {
		if count > 0 {
			rows := rowRange{end, count}
			g.up = append(g.up, batch{matrices[m.Up[expert]-1], rows})
			g.down = append(g.down, batch{matrices[m.Down[expert]-1], rows})
			g.next[expert], end = end, end+roundUp(count, tileRows)
		}
	}
	g.sources = resized(g.sources, end)
	for i := range g.routes {
		route := &g.routes[i]
		route.place = g.next[route.expert]
		g.sources[route.place] = i / m.Chosen
		g.next[route.expert]++
	}
}

func sigmoid(x float32) float32 {
	if x < 0 {
		return arith.Exp(x) / (1 + arith.Exp(x))
	}
	return 1 / (1 + arith.Exp(-x))
}
