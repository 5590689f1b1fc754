package view

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/qbridge/qbridge/message"
)

func TestMessageAsJSON(t *testing.T) {
	typed := message.Message{Properties: message.Properties{HasPriority: true, SentAt: time.Unix(1700000000000, 0)}}
	typed.Headers.Add("big", message.Int64(1<<53+1))
	typed.Headers.Add("nan", message.Float64(math.NaN()))
	typed.Headers.Add("twice", message.String("a"))
	typed.Headers.Add("twice", message.Bool(true))

	for want, m := range map[string]message.Message{
		`{"priority":0,"persistent":false,"sent_at":"9999-12-31T23:59:59Z",` +
			`"headers":{"big":9007199254740993,"nan":"NaN","twice":["a",true]},"size":0,"body":""}`: typed,
		`{"persistent":false,"size":6,"body":"東","truncated":true}`: {Body: []byte("東京")},
		`{"persistent":false,"size":2,"body_base64":"AP8="}`:        {Body: []byte{0, 0xff}},
	} {
		if got, err := json.Marshal(NewMessage(&m, 4)); err != nil || string(got) != want {
			t.Errorf("got  %s, %v\nwant %s", got, err, want)
		}
	}
}
