package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// lineProgress shows how many of a batch's lines are done, and the time left: as a bar on a
// terminal, and elsewhere as a line now and then, even while no line ends.
type lineProgress struct {
	console *console
	name    string

	began          time.Time // zero until show is called
	resumed, total int64
	done           atomic.Int64
	bar            *mpb.Bar
	ended          chan struct{}
	logging        sync.WaitGroup
}

// show takes the lines that are done at its first call for an earlier run's.
func (p *lineProgress) show(done, total int64) {
	p.done.Store(done)
	if p.began.IsZero() {
		p.began, p.resumed, p.total, p.ended = time.Now(), done, total, make(chan struct{})
		p.start()
	}
	if p.bar != nil {
		p.bar.SetCurrent(done)
	}
}

func (p *lineProgress) start() {
	describe := func() string { return describeLines(p.resumed, p.done.Load(), p.total, time.Since(p.began)) }
	if c := p.console; c.terminal {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bars = mpb.New(mpb.WithOutput(c.out), mpb.WithAutoRefresh())
		// With a total of 0 the bar does not end when it is full, so the log can still be written above it.
		p.bar = c.bars.AddBar(0, mpb.PrependDecorators(decor.Name(p.name)), mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return describe() })))
		p.bar.SetTotal(p.total, false)
		c.tasks[p.name] = &task{bar: p.bar}
		return
	}
	p.console.note(p.name + ": " + describe())
	p.logging.Go(func() {
		for due := time.Tick(plainInterval); ; {
			select {
			case <-due:
				p.console.note(p.name + ": " + describe())
			case <-p.ended:
				return
			}
		}
	})
}

func (p *lineProgress) end() {
	if p.ended != nil {
		close(p.ended)
		p.logging.Wait()
		p.console.endProgress()
	}
}

// describeLines expects the lines that are left to take as long as those that this run has done.
func describeLines(resumed, done, total int64, elapsed time.Duration) string {
	text := fmt.Sprintf("%d of %d lines", done, total)
	if done == resumed || done == total {
		return text
	}
	left := time.Duration(float64(elapsed) * float64(total-done) / float64(done-resumed))
	return fmt.Sprintf("%s, about %v left", text, left.Round(time.Second))
}
