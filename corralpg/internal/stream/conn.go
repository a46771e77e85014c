// Package stream reads a replication slot, and turns its rows into the sources that they delete.
package stream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/corral/corral/corralpg/internal/database"
)

// ErrUnreadable says that the slot is at something which would fail again, as where its publication did not exist.
var ErrUnreadable = errors.New("part of the log cannot be read")

// A Conn holds the slot. One goroutine may call Next while another calls Confirm.
type Conn struct {
	PID int // of the server's process

	conn *pgconn.PgConn
}

// Open takes the slot. The server gives it up if Confirm is not called for timeout.
func Open(ctx context.Context, db *database.DB, slot string, timeout time.Duration) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*database.Timeout)
	defer cancel()
	conn, err := db.ConnectToReplicate(ctx, timeout)
	if err != nil {
		return nil, err
	}
	c := &Conn{conn: conn}
	if err := c.start(ctx, db.Name, slot); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) start(ctx context.Context, publication, slot string) error {
	// A proxy may have given the connection a PID of its own.
	results, err := c.conn.Exec(ctx, "select pg_backend_pid()").ReadAll()
	if err != nil {
		return err
	}
	c.PID, err = strconv.Atoi(string(results[0].Rows[0][0]))
	if err != nil {
		return err
	}
	return pglogrepl.StartReplication(ctx, c.conn, slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'", "messages 'true'"},
	})
}

// Next returns the next message. Or it returns none, and a position up to which the server has sent every commit.
func (c *Conn) Next() (_ pglogrepl.Message, sent pglogrepl.LSN, _ error) {
	for {
		// ReceiveMessage would write to the connection when it fails, at the same time as Confirm.
		received, err := c.conn.Frontend().Receive()
		if err != nil {
			return nil, 0, fmt.Errorf("reading the slot: %w", err)
		}
		switch received := received.(type) {
		case *pgproto3.CopyData:
			message, sent, err := parse(received.Data)
			if err != nil {
				return nil, 0, fmt.Errorf("%w: %w", ErrUnreadable, err)
			}
			return message, sent, nil
		case *pgproto3.ErrorResponse:
			return nil, 0, errorOf(received)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return nil, 0, errors.New("PostgreSQL is shutting down")
		}
	}
}

func errorOf(response *pgproto3.ErrorResponse) error {
	err := pgconn.ErrorResponseToPgError(response)
	isCancelled := strings.HasPrefix(err.Code, "57") // "operator intervention"
	if err.SeverityUnlocalized == "ERROR" && !isCancelled {
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return fmt.Errorf("reading the slot: %w", err)
}

// Failure returns why the server has stopped sending. It takes the place of Next.
func (c *Conn) Failure() error {
	err := c.conn.Conn().SetReadDeadline(time.Now().Add(time.Second))
	for err == nil {
		_, _, err = c.Next()
	}
	return err
}

func parse(data []byte) (_ pglogrepl.Message, sent pglogrepl.LSN, _ error) {
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		return nil, keepalive.ServerWALEnd, err
	}
	logged, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return nil, 0, err
	}
	message, err := pglogrepl.Parse(logged.WALData)
	return message, 0, err
}

// Confirm tells the server that no leader will need the commits before a position.
func (c *Conn) Confirm(position pglogrepl.LSN) error {
	if err := c.conn.Conn().SetWriteDeadline(time.Now().Add(database.Timeout)); err != nil {
		return err
	}
	update := pglogrepl.StandbyStatusUpdate{WALWritePosition: position}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), c.conn, update)
}

// Interrupt makes Next fail, now and from now on.
func (c *Conn) Interrupt() {
	_ = c.conn.Conn().SetReadDeadline(time.Now()) // it fails only if the connection is closed
}

// Close gives up the slot. No other call may be running.
func (c *Conn) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c.conn.Close(ctx)
}
