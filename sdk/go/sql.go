package postern

import (
	"context"
	"errors"

	"github.com/postern/postern/sdk/go/api"
)

// Row is a row of pgx or of database/sql.
type Row interface{ Scan(into ...any) error }

// SendSQL stores a message in the application's own transaction, and returns its
// id. Pass that transaction's QueryRow (pgx) or QueryRowContext (database/sql).
func SendSQL[R Row](ctx context.Context, queryRow func(context.Context, string, ...any) R, destination string, message Message) (id string, err error) {
	encoded, err := marshalAll([]Message{message})
	if err != nil {
		return "", err
	}
	err = queryRow(ctx, "SELECT postern.send($1::text, $2::text::json)", destination, string(encoded[0])).Scan(&id)
	return id, problemInSQL(err)
}

// AckSQL finishes a message in the application's own transaction, which must
// roll back if it fails. In a handler, pass a context made from the handler's,
// and return nil only after the commit.
func AckSQL[R Row](ctx context.Context, queryRow func(context.Context, string, ...any) R, message *Received) error {
	// The transaction now keeps the message from other consumers, and an extension would wait for it.
	if held, ok := ctx.Value(leaseKey{}).(*lease); ok && held.message.Receipt == message.Receipt {
		held.leaser.drop(message.Receipt, nil)
	}
	return problemInSQL(queryRow(ctx, "SELECT true FROM postern.ack($1::text)", message.Receipt).Scan(new(bool)))
}

var sqlStates = map[string]api.ProblemCode{
	"PT400": api.CodeMalformed, "PT404": api.CodeNotFound, "PT409": api.CodeLeaseLost,
	"PT413": api.CodeTooLarge, "PT422": api.CodeInvalid, "PT429": api.CodeQuotaExceeded,
}

// driverError is how pgx and lib/pq tell an error's SQLSTATE.
type driverError interface {
	error
	SQLState() string
}

// problemInSQL gives Postern's own errors the codes that they have over HTTP.
func problemInSQL(err error) error {
	if e, ok := errors.AsType[driverError](err); ok && sqlStates[e.SQLState()] != "" {
		return newError(sqlStates[e.SQLState()], err, "%v", err)
	}
	return err
}
