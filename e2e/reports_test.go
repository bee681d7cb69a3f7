package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// TestDocs shows that the reports run. This shows that they give the right results.
func TestReportsGiveTheRightResults(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	g.Delete(t, "queues/q")
	g.Put(t, "queues/orders", nil)
	g.Send(t, "queues/orders", `{"body": {"customer": 1}, "correlation_id": "c-17"}`,
		`{"body": {"customer": 2}}`, `{"body": {"customer": 2}}`, `{"body": {"customer": "odd"}}`)
	g.Nack(t, `"reason": "card declined", "delay_ms": 0`, g.Take(t, "queues/orders").Receipt)
	g.Ack(t, g.Take(t, "queues/orders").Receipt)

	markdown, err := os.ReadFile("../docs/reports.md")
	if err != nil {
		t.Fatal(err)
	}
	wants := []string{
		`queues/orders,3,0,0,0,00:[\d:.]+`,
		`queues/orders,"[^"]+",1`,
		`queues/orders,1,"\{00:[\d:.]+,00:[\d:.]+,00:[\d:.]+\}"`,
		`queues/orders,"card declined",1,1,"[^"]+"`,
		`[^)]+,sent\)\([^)]+,"failed: card declined"\)\([^)]+,acked`,
		`Lin,2`,
	}
	for _, example := range docsExamples(string(markdown)) {
		if example.language != "sql" {
			continue
		}
		if len(wants) == 0 {
			t.Fatalf("the report on line %d has no expected result", example.line)
		}
		statements := strings.Split(strings.TrimSuffix(example.code, ";\n"), ";")
		for _, setup := range statements[:len(statements)-1] {
			sqlExec(t, conn, setup)
		}
		got := sqlText(t, conn, `SELECT string_agg(r::text, '') FROM (`+statements[len(statements)-1]+`) r`)
		if !regexp.MustCompile(`^\(` + wants[0] + `\)$`).MatchString(got) {
			t.Errorf("the report on line %d gave %s, want %s", example.line, got, wants[0])
		}
		wants = wants[1:]
	}
	if len(wants) > 0 {
		t.Errorf("%d reports are missing", len(wants))
	}
}
