package memcachestore

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// maxItem is the most that a Memcached can be set to hold under one key.
const maxItem = 1 << 30

// A conn speaks the few commands of Memcached's classic text protocol that the store needs. It sends a whole batch
// before it reads a reply, which gomemcache cannot do for writes.
type conn struct {
	net.Conn
	in  *bufio.Reader
	out *bufio.Writer // keeps its first error for Flush
}

func newConn(c net.Conn) *conn {
	return &conn{c, bufio.NewReaderSize(c, 16<<10), bufio.NewWriterSize(c, 16<<10)}
}

// An item is what a key holds. The zero item is an absent key.
type item struct {
	found bool
	value []byte
	flags uint32
	cas   uint64
}

// gets returns the items that exist, by name.
func (c *conn) gets(names ...string) (map[string]item, error) {
	c.sendGets(names...)
	return c.readItems(len(names))
}

func (c *conn) sendGets(names ...string) {
	fmt.Fprintf(c.out, "gets %s\r\n", strings.Join(names, " "))
}

// readItems returns the reply to a gets of so many names.
func (c *conn) readItems(names int) (map[string]item, error) {
	if err := c.out.Flush(); err != nil {
		return nil, err
	}
	items := make(map[string]item, names)
	for {
		line, err := c.readLine()
		if err != nil || line == "END" {
			return items, err
		}
		fields := strings.Fields(line) // VALUE name flags size cas
		if len(fields) != 5 || fields[0] != "VALUE" {
			return nil, unexpected(line)
		}
		flags, badFlags := strconv.ParseUint(fields[2], 10, 32)
		size, badSize := strconv.Atoi(fields[3])
		cas, badCAS := strconv.ParseUint(fields[4], 10, 64)
		if badFlags != nil || badSize != nil || badCAS != nil || size < 0 || size > maxItem {
			return nil, unexpected(line)
		}
		data := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(c.in, data); err != nil {
			return nil, err
		}
		if string(data[size:]) != "\r\n" {
			return nil, unexpected(line)
		}
		items[fields[1]] = item{true, data[:size:size], uint32(flags), cas}
	}
}

// A command is one write.
type command struct {
	verb       string // set, add, replace, cas or delete
	name       string
	value      []byte
	flags      uint32
	expiration int32
	cas        uint64
}

// A reply is what became of a command.
type reply uint8

const (
	made     reply = iota
	lostRace       // the item was not in the state that the command needs
	tooLarge
	full // the server may not evict, or has nothing of that size to evict
)

// noRoomReplies say that there is no room for an item, or for a later chunk of a large one. The server skips the rest
// of the value, so the connection stays usable. Its other replies about memory, "reading request" and "writing get
// response", are about the connection's own buffers, and fail the call.
var noRoomReplies = []string{"SERVER_ERROR out of memory storing object", "SERVER_ERROR Out of memory during read"}

// write sends the commands, and returns a reply for each. The server's replies must fit in the socket's buffer
// meanwhile, so there are no more than maxPipelined.
func (c *conn) write(commands ...command) ([]reply, error) {
	c.sendWrites(commands)
	return c.readReplies(commands)
}

func (c *conn) sendWrites(commands []command) {
	for _, cmd := range commands {
		if cmd.verb == "delete" {
			fmt.Fprintf(c.out, "delete %s\r\n", cmd.name)
			continue
		}
		fmt.Fprintf(c.out, "%s %s %d %d %d", cmd.verb, cmd.name, cmd.flags, cmd.expiration, len(cmd.value))
		if cmd.verb == "cas" {
			fmt.Fprintf(c.out, " %d", cmd.cas)
		}
		_, _ = c.out.WriteString("\r\n")
		_, _ = c.out.Write(cmd.value)
		_, _ = c.out.WriteString("\r\n")
	}
}

func (c *conn) readReplies(commands []command) ([]reply, error) {
	if err := c.out.Flush(); err != nil {
		return nil, err
	}
	replies := make([]reply, len(commands))
	for i, cmd := range commands {
		switch line, err := c.readLine(); {
		case err != nil:
			return nil, err
		case line == "STORED", line == "DELETED", line == "NOT_FOUND" && cmd.verb == "delete":
			replies[i] = made
		case line == "NOT_STORED", line == "EXISTS", line == "NOT_FOUND":
			replies[i] = lostRace
		case strings.HasPrefix(line, "SERVER_ERROR object too large"):
			replies[i] = tooLarge
		case slices.Contains(noRoomReplies, line):
			replies[i] = full
		default:
			return nil, unexpected(line)
		}
	}
	return replies, nil
}

func (c *conn) readLine() (string, error) {
	line, err := c.in.ReadSlice('\n')
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		err = fmt.Errorf("the server hung up (if it always does, it wants TLS or SASL, which this store lacks): %w", err)
	}
	return strings.TrimSuffix(string(line), "\r\n"), err
}

func unexpected(line string) error {
	switch {
	case strings.HasPrefix(line, "CLIENT_ERROR unauthenticated"):
		return fmt.Errorf("the server wants a login, which this store cannot give: %.100q", line)
	case strings.HasPrefix(line, "-"):
		return fmt.Errorf("the server answers as Redis does, not as Memcached: %.100q", line)
	}
	return fmt.Errorf("unexpected reply %.100q", line)
}
