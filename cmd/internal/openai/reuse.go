package openai

import (
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// staleWithin is how soon a connection must fail to have been closed already.
const staleWithin = time.Second

// reuser keeps connections open until a server shows that it closes them without
// notice, as llama.cpp's does after a stream. The request that met the closed
// connection is sent again. From then on each has a new one, so a server that
// really drops requests is still caught.
type reuser struct {
	*http.Transport
	single *http.Transport // uses each connection once
	burnt  atomic.Bool
}

func newReuser(t *http.Transport) *reuser {
	r := &reuser{Transport: t, single: t.Clone()}
	r.single.DisableKeepAlives = true
	return r
}

func (r *reuser) RoundTrip(req *http.Request) (*http.Response, error) {
	if r.burnt.Load() {
		return r.single.RoundTrip(req)
	}
	var reused, answered atomic.Bool
	began := time.Now()
	resp, err := r.Transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GotConn:              func(conn httptrace.GotConnInfo) { reused.Store(conn.Reused) },
		GotFirstResponseByte: func() { answered.Store(true) },
	})))
	if err == nil || !reused.Load() || answered.Load() || req.Context().Err() != nil || time.Since(began) > staleWithin {
		return resp, err
	}
	r.burnt.Store(true)
	again := req.Clone(req.Context())
	if again.Body, err = req.GetBody(); err != nil {
		return nil, err
	}
	return r.single.RoundTrip(again)
}
