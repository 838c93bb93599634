package cpu

import (
	"math"
	"math/bits"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
)

// logitRows is how many rows' logits exist at once.
const logitRows = 8 * tileRows

func (r *runner) Sample(src kernels.Buffer, head kernels.Matrix) {
	outputs, from, d := r.step.Outputs, r.buffer(src), r.device
	r.results = resized(r.results, len(outputs))
	if d.team != nil && d.member == 0 {
		d.team.results = r.results
	}
	for first := 0; first < len(outputs); first += logitRows {
		slice := outputs[first:min(first+logitRows, len(outputs))]
		for i := range slice {
			copy(r.hidden.row(i), from.row(slice[i].Row))
		}
		r.multiply(&r.logits, &r.hidden, head, len(slice))
		// A team's members take the rows in turn, once a gather has shown them the first member's results.
		results, members := r.results, 1
		if r.logits.scattered() {
			results, members = d.team.results, len(d.team.members)
		} else if d.member > 0 {
			continue
		}
		r.pool.run(ceilDiv(len(slice)-d.member, members), func(thread, task int) {
			i := task*members + d.member
			logits := r.logits.fetch(i, r.logits.row(i))
			fill(logits[r.vocabulary:], minusInfinity)
			r.scratch[thread].sampler.answer(&results[first+i], &slice[i], logits, r.vocabulary-r.step.Padding)
		})
	}
}

// spanTokens is the length of the stretches of a row of logits that the sampler
// passes over whole, when their highest shows that none of them can matter.
const spanTokens = groupColumns

// sampler turns a row of logits into a result, as [kernels.Sampling] lays down.
type sampler struct {
	isa      *isa
	weights  []float32
	edited   []float32
	peaks    []float32 // the highest logit of each span
	leaders  []kernels.Candidate
	kept     []contender // in order of id
	narrowed []contender
}

func newSampler(isa *isa, a *arena, tokens int) sampler {
	return sampler{isa: isa, weights: a.floats(tokens), edited: a.floats(tokens), peaks: a.floats(roundUp(tokens/spanTokens, panelColumns))}
}

type contender struct {
	rank   uint64 // higher comes first: the logit's bits, then the inverted id
	weight uint64
}

func (c contender) id() int32 { return int32(^uint32(c.rank)) }

func rank(logit float32, id int) uint64 {
	// Flipping so makes floats compare as integers do, with -0 equal to 0.
	order := math.Float32bits(logit) | 1<<31
	if logit < 0 {
		order = ^math.Float32bits(logit)
	}
	return uint64(order)<<32 | uint64(^uint32(id))
}

func finite(x float32) bool { return x >= -math.MaxFloat32 && x <= math.MaxFloat32 }

// answer may overwrite the logits from spelled on.
func (s *sampler) answer(result *kernels.Result, out *kernels.Output, logits []float32, spelled int) {
	*result = kernels.Result{Candidate: kernels.Candidate{Token: kernels.Invalid}, Top: result.Top[:0]}
	top := s.isa.maximum(logits) + 0 // so that a zero is positive on every processor
	if !finite(top) {
		return
	}
	var logTotal float32
	if out.Logprobs && out.Scores == (kernels.Scores{}) {
		logTotal = float32(arith.Log(float64(s.isa.expSum(s.weights, logits, top, 1))))
	}
	result.Token = out.Token
	edited := logits
	if out.Token == kernels.Draw || out.Scores.Processed {
		fill(logits[spelled:], minusInfinity)
		edited = s.edit(logits, &out.Sampling)
	}
	if out.Token == kernels.Draw {
		result.Token = s.draw(edited, &out.Sampling)
	}
	if !out.Logprobs || result.Token == kernels.Invalid {
		return
	}
	switch {
	case out.Scores.Processed:
		s.reportProcessed(result, out, edited, spelled)
	case out.Scores.Logits:
		report(result, out, logits, spelled, func(c kernels.Candidate) float32 { return c.Logprob })
	default:
		report(result, out, logits, spelled, func(c kernels.Candidate) float32 { return c.Logprob - top - logTotal })
	}
}

// likeliest appends the first n tokens by rank, with their logits.
func likeliest(list []kernels.Candidate, logits []float32, n int) []kernels.Candidate {
	if n == 0 {
		return list
	}
	for id, logit := range logits {
		if len(list) == n && logit <= list[n-1].Logprob {
			continue
		}
		list = list[:min(len(list), n-1)]
		at := len(list)
		for at > 0 && list[at-1].Logprob < logit {
			at--
		}
		list = slices.Insert(list, at, kernels.Candidate{Token: int32(id), Logprob: logit})
	}
	return list
}

var banned = slices.Repeat([]float32{minusInfinity}, 32)

// edit returns the logits with the edits and the mask applied.
func (s *sampler) edit(logits []float32, p *kernels.Sampling) []float32 {
	if len(p.Edits)+len(p.SharedEdits) == 0 && p.Mask == nil {
		return logits
	}
	copy(s.edited, logits)
	for _, edits := range [...][]kernels.Edit{p.SharedEdits, p.Edits} {
		for _, edit := range edits {
			logit := logits[edit.Token] + edit.Bias
			if logit > 0 {
				logit /= edit.Repetition
			} else {
				logit = float32(logit * edit.Repetition)
			}
			s.edited[edit.Token] = min(logit-edit.Penalty, math.MaxFloat32)
		}
	}
	for word := 0; word < len(logits)/32 && p.Mask != nil; word++ {
		tokens := s.edited[32*word:]
		if word >= len(p.Mask) || p.Mask[word] == 0 {
			copy(tokens, banned)
			continue
		}
		for unset := ^p.Mask[word]; unset != 0; unset &= unset - 1 {
			tokens[bits.TrailingZeros32(unset)] = minusInfinity
		}
	}
	return s.edited
}

// unit is the weight of the likeliest token.
const unit = 1 << 32

// survey finds the highest logit of each span, and returns the highest of all.
func (s *sampler) survey(logits []float32) float32 {
	spans := len(logits) / spanTokens
	for i := range spans {
		s.peaks[i] = s.isa.maximum(logits[i*spanTokens:][:spanTokens])
	}
	fill(s.peaks[spans:], minusInfinity)
	return s.isa.maximum(s.peaks)
}

func (s *sampler) draw(logits []float32, p *kernels.Sampling) int32 {
	top, least := s.survey(logits), max(p.MinP, 1.0/unit)
	switch {
	case !finite(top):
		return kernels.Invalid
	case p.Temperature == 0:
		first := slices.Index(s.peaks, top) * spanTokens
		return int32(first + slices.Index(logits[first:], top))
	case p.TopK > 0 || p.TopP < 1:
		s.filter(logits, top, p, least)
		return s.pick(p.Random)
	}
	s.isa.expSum(s.weights, logits, top, 1/p.Temperature)
	r := newRace(p.Random)
	for id, weight := range s.weights {
		if r.mayLead(id, weight) && weight >= least {
			r.run(id, fixed(weight, 0))
		}
	}
	return r.leader
}

// filter keeps the tokens that weigh at least so much and pass TopK and TopP, of which one
// must be on. The logits must have been surveyed.
func (s *sampler) filter(logits []float32, top float32, p *kernels.Sampling, least float32) {
	s.kept = s.kept[:0]
	if p.TopK == 0 {
		s.isa.expSum(s.weights, logits, top, 1/p.Temperature)
		total := s.totalFrom(least)
		// Tokens lighter than this hold too little, all together, to be needed.
		need := portion(p.TopP, total)
		slight := float32(total-min(need, total)) / unit / float32(len(logits)) / 2
		s.enter(logits, 0, len(logits), minusInfinity, max(least, slight))
		s.keepFirst(need, true)
		return
	}

	// If k spans reach a logit, so do k tokens.
	floor := float32(-math.MaxFloat32)
	if p.TopK <= min(len(logits)/spanTokens, 256) {
		s.leaders = likeliest(s.leaders[:0], s.peaks, p.TopK)
		floor = max(floor, s.leaders[p.TopK-1].Logprob)
	}
	for i, peak := range s.peaks {
		if first := i * spanTokens; peak >= floor {
			s.isa.expSum(s.weights[first:], logits[first:][:spanTokens], top, 1/p.Temperature)
			s.enter(logits, first, first+spanTokens, floor, least)
		}
	}
	if p.TopK < len(s.kept) {
		s.keepFirst(uint64(p.TopK), false)
	}
	if p.TopP < 1 {
		s.keepFirst(portion(p.TopP, s.total()), true)
	}
}

// totalFrom adds up the weights, of all tokens, that are at least so much.
func (s *sampler) totalFrom(least float32) uint64 {
	var total uint64
	for _, weight := range s.weights {
		total += fixed(weight, least)
	}
	return total
}

// fixed is a weight in fixed point, or 0 if it is below least.
func fixed(weight, least float32) uint64 {
	if weight < least {
		return 0
	}
	return uint64(int64(weight * unit))
}

func portion(p float32, total uint64) uint64 {
	return max(1, uint64(math.Ceil(float64(p)*float64(total))))
}

// enter keeps the tokens of a range that reach both a logit and a weight.
func (s *sampler) enter(logits []float32, first, end int, floor, least float32) {
	for id := first; id < end; id++ {
		if weight := s.weights[id]; weight >= least && logits[id] >= floor {
			s.kept = append(s.kept, contender{rank(logits[id], id), fixed(weight, 0)})
		}
	}
}

func (s *sampler) pick(random uint64) int32 {
	r := newRace(random)
	for _, c := range s.kept {
		if id := int(c.id()); r.mayLead(id, s.weights[id]) {
			r.run(id, c.weight)
		}
	}
	return r.leader
}

// race is the last step of [kernels.Sampling]. Tokens run in order of id.
type race struct {
	random uint64
	leader int32
	time   float64 // the leader's
}

func newRace(random uint64) race { return race{random: random, time: math.MaxFloat64} }

// mayLead spares all but a few tokens their logarithm, since -ln(1 - u) is more than u.
func (r *race) mayLead(id int, weight float32) bool {
	return kernels.Uniform(r.random, id) < r.time*float64(weight)
}

func (r *race) run(id int, weight uint64) {
	if time := -arith.Log(1-kernels.Uniform(r.random, id)) / float64(weight) * unit; time < r.time {
		r.leader, r.time = int32(id), time
	}
}

func (s *sampler) total() uint64 {
	var sum uint64
	for _, c := range s.kept {
		sum += c.weight
	}
	return sum
}

// keepFirst keeps the fewest first contenders whose number, or weight, reaches
// need. It finds the last one's rank a byte at a time, without sorting.
func (s *sampler) keepFirst(need uint64, byWeight bool) {
	field := s.kept
	for shift := 56; len(field) > 1; shift -= 8 {
		var sums [256]uint64
		for _, c := range field {
			amount := uint64(1)
			if byWeight {
				amount = c.weight
			}
			sums[byte(c.rank>>shift)] += amount
		}
		digit := byte(255)
		for ; sums[digit] < need; digit-- {
			need -= sums[digit]
		}
		s.narrowed = s.narrowed[:0]
		for _, c := range field {
			if byte(c.rank>>shift) == digit {
				s.narrowed = append(s.narrowed, c)
			}
		}
		field = s.narrowed
	}
	last := field[0].rank
	s.kept = slices.DeleteFunc(s.kept, func(c contender) bool { return c.rank < last })
}
