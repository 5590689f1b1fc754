package winservice

import "testing"

func TestRightsGoToTheIdentityThatWindowsGivesTheService(t *testing.T) {
	const wellKnown = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
	if got := sidOf("TrustedInstaller"); got != wellKnown {
		t.Errorf("got %s", got)
	}
}
