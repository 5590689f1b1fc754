package srmp

import "testing"

func FuzzQueueURL(f *testing.F) {
	f.Add(`DIRECT=HTTPS://win:8443/msmq\private$\a b`)
	f.Add("http://[::1]:80/msmq/private%24/100%?Stream=x")
	f.Fuzz(func(t *testing.T, text string) {
		to, err := ParseQueueURL(text)
		if err != nil {
			return
		}
		request := NewRequest(t.Context(), to, "text/xml", nil)
		if to.Hostname() == "" || request.URL.Host != to.Host || to.Scheme != "http" && to.Scheme != "https" {
			t.Errorf("%q was read as %+v, and is posted to %v", text, to, request.URL)
		}
	})
}

func FuzzIDs(f *testing.F) {
	f.Add(ID{Source: sender, Number: 7}.String())
	f.Add(StreamID{Source: sender, Number: 7}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseID(text); err == nil {
			if again, err := ParseID(id.String()); err != nil || again != id || IDFromBytes(id.Bytes()) != id {
				t.Errorf("%v became %v, %v", id, again, err)
			}
		}
		if id, err := ParseStreamID(text); err == nil {
			if again, err := ParseStreamID(id.String()); err != nil || again != id {
				t.Errorf("%v became %v, %v", id, again, err)
			}
		}
	})
}
