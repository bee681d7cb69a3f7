package wake

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/pgstore/internal/db"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestARefusalThatThePoolHasOvertakenIsNoOutage(t *testing.T) {
	t.Parallel()
	errRefused := errors.New("refused")
	for name, test := range map[string]struct {
		refusals     int
		poolResponds bool
		want         error
	}{
		"the database has just come back": {2, true, nil},
		"it is still away":                {2, false, errRefused},
		"only old connections work":       {3, true, errRefused},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := pgtest.Database(t)
			d, err := db.Open(t.Context(), url, nil)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(d.Close)
			config, err := db.ParseURL(url)
			if err != nil {
				t.Fatal(err)
			}
			dial := config.ConnConfig.DialFunc
			config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
				if test.refusals--; test.refusals < 0 {
					return dial(ctx, network, address)
				}
				if test.poolResponds {
					if err := d.Ping(ctx); err != nil {
						t.Error(err)
					}
				}
				return nil, errRefused
			}
			d.Hosts = db.NewHosts(config.ConnConfig)
			p := &poller{db: d}
			t.Cleanup(p.disconnect)
			if err := p.check(); !errors.Is(err, test.want) {
				t.Errorf("the poller found %v, want %v", err, test.want)
			}
		})
	}
}
