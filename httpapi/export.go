package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const jsonLinesType = "application/x-ndjson"

// exportLines stands for the body of an export.
type exportLines struct{}

func (exportLines) ContentType(string) string { return jsonLinesType }

type importInput struct {
	Tag string `query:"tag" doc:"Any text. Under a new one, messages that have been imported here before are imported again."`
}

type importResult struct {
	Count      int64 `json:"count" example:"2" doc:"How many messages it has stored."`
	Duplicates int64 `json:"duplicates" doc:"How many it has passed over, because they were imported here in the last seven days."`
}

func (a *api) exportRoutes() {
	register(a, route{
		id: "export{Kind}", method: http.MethodGet, under: sources, path: "/export", tag: tagOperating, access: toBrowse,
		summary:     "Download a {kind}'s unfinished messages",
		description: "Consumes nothing. If it fails on the way, the connection is broken, so a whole response is a whole export.",
	}, a.export)
	register(a, route{
		id: "importInto{Kind}", method: http.MethodPost, under: []core.Kind{core.Queue, core.Topic, core.Subscription}, path: "/import",
		tag: tagOperating, access: toManage,
		summary:     "Store up to 1,000 lines of an export in a {kind}",
		description: "All are stored or none. It is safe to repeat. It also needs the scope to send.",
		reads:       rawBody(jsonLinesType),
		problems:    []core.Code{core.QuotaExceeded},
	}, a.importLines)
}

func (a *api) export(c *call, _ *none) (*body[exportLines], error) {
	b := newBuffer()
	defer b.free()
	var failed error
	write := func(piece []byte) ([]byte, bool) {
		if c.status == 0 {
			c.w.Header().Set("Content-Type", jsonLinesType)
			c.begin(http.StatusOK)
		}
		failed = cmp.Or(failed, c.write(piece))
		return piece[:0], failed == nil
	}
	spill := func(piece []byte) ([]byte, bool) {
		if len(piece) < writePieceBytes {
			return piece, true
		}
		return write(piece)
	}
	err := a.whileAdmitted(c, func(ctx context.Context) error {
		return a.Store.Repairs.Export(ctx, c.path, c.reserve, func(messages []*core.Message) error {
			for i := 0; i < len(messages) && failed == nil; i++ {
				b.bytes, _ = spill(wire.AppendExported(b.bytes, messages[i], spill))
			}
			return failed
		})
	})
	if err == nil {
		write(b.bytes)
	}
	return nil, cmp.Or(err, failed)
}

func (a *api) importLines(c *call, in *importInput) (*body[importResult], error) {
	if err := cmp.Or(a.allow(c, auth.Send, c.path.Destination()), core.CheckField("tag", in.Tag)); err != nil {
		return nil, err
	}
	b, err := c.readBody(core.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	defer b.free()
	var messages []*core.Message
	number := 0
	for line := range bytes.Lines(wire.TrimBOM(b.bytes)) {
		if number++; len(bytes.TrimSpace(line)) == 0 {
			continue
		} else if len(messages) == core.MaxBatch {
			return nil, core.Errorf(core.TooLarge, "there are more than %d lines; split them, or use postern import", core.MaxBatch)
		}
		m, err := wire.ParseExported(line)
		if err == nil {
			err = a.allowTarget(c, "reply_to", m.ReplyTo)
		}
		if err != nil {
			return nil, core.At(fmt.Sprint("line ", number), err)
		}
		m.Sender, m.Traceparent = c.caller.Name, validTraceparent(m.Traceparent)
		messages = append(messages, m)
	}
	count, err := a.Store.Repairs.Import(c.ctx(), c.path, in.Tag, messages)
	return &body[importResult]{importResult{count, int64(len(messages)) - count}}, err
}
