package loop

import "sync"

// mailbox is all that the loop's goroutine shares with others, apart from each job's
// outputs.
type mailbox struct {
	mu      sync.Mutex
	changed sync.Cond
	mail    mail
	queue   queue
	closing bool
	status  status // as last published
}

// mail is what the loop has yet to receive.
type mail struct {
	arrivals, cancelled []*sequence
	masks               []madeMask
	changes             []func()
}

// Submit queues a job. It takes the job's prompt over, and releases it when the job
// has ended or is refused.
func (l *Loop) Submit(job *Job) error {
	m := &l.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.refusal(job.Options); err != nil {
		job.Prompt.Release()
		return err
	}
	m.queue.enter(job.Options)
	m.mail.arrivals = append(m.mail.arrivals, job.sequences...)
	m.changed.Signal()
	return nil
}

// Refusal returns the error that Submit would return now for a new request, if any.
func (l *Loop) Refusal() error {
	l.mailbox.mu.Lock()
	defer l.mailbox.mu.Unlock()
	return l.mailbox.refusal(nil)
}

// refusal needs the lock held.
func (m *mailbox) refusal(request *Options) error {
	switch {
	case m.closing:
		return ErrClosed
	case !m.queue.hasPlace(request):
		return ErrQueueFull
	}
	return nil
}

// Close ends every job with [ErrClosed], and waits until the network has been freed.
func (l *Loop) Close() error {
	l.mailbox.update(func() { l.mailbox.closing = true })
	<-l.done
	return l.closeErr
}

// cancel ends sequences before the next step. They may have ended already.
func (m *mailbox) cancel(sequences ...*sequence) {
	m.update(func() {
		if !m.closing {
			m.mail.cancelled = append(m.mail.cancelled, sequences...)
		}
	})
}

// update makes a change under the lock, and wakes the loop.
func (m *mailbox) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Signal()
}

// The methods below are for the loop's goroutine.

// wait blocks until there is mail. It returns false once the loop should end.
func (m *mailbox) wait() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.mail.arrivals)+len(m.mail.cancelled)+len(m.mail.masks)+len(m.mail.changes) == 0 && !m.closing {
		m.changed.Wait()
	}
	return !m.closing
}

// take empties the mailbox. Its arrivals go on counting as waiting.
func (m *mailbox) take() (taken mail, closing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken, m.mail = m.mail, mail{}
	m.status.Waiting += len(taken.arrivals)
	return taken, m.closing
}

// dequeue frees a job's place in the queue.
func (m *mailbox) dequeue(job *Job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue.leave(job.Options)
}

func (m *mailbox) masksMade() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.mail.masks)
}
