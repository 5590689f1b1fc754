package amqp1

import (
	"fmt"
	"math"
	"math/big"

	"github.com/qbridge/qbridge/message"
)

// decimalFormats are those of IEEE 754-2008, by their width in bytes.
var decimalFormats = map[int]struct {
	exponentBits uint
	bias         int
}{4: {8, 101}, 8: {10, 398}, 16: {14, 6176}}

// decimal reads a number in the binary integer decimal encoding. One that no neutral
// decimal can hold becomes text.
func decimal(data []byte) message.Value {
	format := decimalFormats[len(data)]
	negative := data[0]&0x80 != 0
	switch special := data[0] & 0x7c; {
	case special == 0x7c:
		return message.String("NaN")
	case special == 0x78 && negative:
		return message.String("-Inf")
	case special == 0x78:
		return message.String("+Inf")
	}

	// After the sign, "11" moves the exponent two bits on, and puts "100" before the digits.
	large := data[0]&0x60 == 0x60
	digitBits := uint(8*len(data)) - 1 - format.exponentBits
	if large {
		digitBits -= 2
	}
	above, digits := new(big.Int).SetBytes(data), new(big.Int)
	above.DivMod(above, new(big.Int).Lsh(big.NewInt(1), digitBits), digits)
	exponent := int(above.Uint64()&(1<<format.exponentBits-1)) - format.bias
	if large {
		digits.SetBit(digits, int(digitBits)+2, 1)
	}
	if negative {
		digits.Neg(digits)
	}
	if digits.BitLen() < 32 && exponent <= 0 && -exponent <= math.MaxUint8 {
		return message.Decimal(int32(digits.Int64()), uint8(-exponent))
	}
	return message.String(fmt.Sprintf("%dE%d", digits, exponent))
}
