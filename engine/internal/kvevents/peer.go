package kvevents

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxIncoming is far more than a handshake, a subscription or a request for replay takes.
	maxIncoming = 8 << 10
)

// peer is one connection that speaks ZeroMQ's protocol. The library's own sockets are not used:
// they let one stalled peer hold up all the others, and allocate whatever size a peer names.
type peer struct {
	link *boundedConn
	mu   sync.Mutex // receiving takes it too, since that answers pings
	conn *zmq4.Conn
}

func shakeHands(conn net.Conn, as zmq4.SocketType) (_ *peer, err error) {
	defer recoverInto(&err)
	const greeting = 64 // bytes before the first frame
	p := &peer{link: &boundedConn{Conn: conn, in: bufio.NewReader(conn), left: greeting}}
	_ = conn.SetReadDeadline(time.Now().Add(handshakeTimeout))
	p.conn, err = zmq4.Open(p.link, null.Security(), as, nil, false, nil)
	_ = conn.SetReadDeadline(time.Time{})
	return p, err
}

// recoverInto catches the library's panics on malformed commands.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("malformed command: %v", cause)
	}
}

func (p *peer) send(frames ...[]byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conn.SendMsg(zmq4.NewMsgFrom(frames...))
}

// receive returns the frames of the next message, or none for a command.
func (p *peer) receive() (frames [][]byte, err error) {
	if _, err := p.link.in.Peek(1); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer recoverInto(&err)
	message, err := p.conn.RecvMsg()
	if message.Type == zmq4.CmdMsg {
		return nil, err
	}
	return message.Frames, err
}

// boundedConn fails at a frame's header if the frame would make its message too large.
type boundedConn struct {
	net.Conn
	in      *bufio.Reader
	left    int // bytes until the next header
	message int // bytes in the earlier frames of this message
}

func (c *boundedConn) Read(into []byte) (int, error) {
	if c.left == 0 {
		if err := c.admitFrame(); err != nil {
			return 0, err
		}
	}
	n, err := c.in.Read(into[:min(len(into), c.left)])
	c.left -= n
	return n, err
}

// admitFrame looks at a header: a byte of flags, and a size of one byte or eight.
func (c *boundedConn) admitFrame() error {
	const moreFlag, longFlag = 1, 2
	header, err := c.in.Peek(2)
	if err != nil {
		return err
	}
	size := uint64(header[1])
	if header[0]&longFlag != 0 {
		if header, err = c.in.Peek(9); err != nil {
			return err
		}
		size = binary.BigEndian.Uint64(header[1:])
	}
	c.left = len(header) + int(min(size, maxIncoming))
	c.message += c.left
	if c.message > maxIncoming {
		return errors.New("the message is too large")
	}
	if header[0]&moreFlag == 0 {
		c.message = 0
	}
	return nil
}
