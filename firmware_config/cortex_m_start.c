/* The least start-up that a Cortex-M needs under QEMU. Real firmware has its vendor's. */
#include <stdint.h>
#include <stdlib.h>

extern void _start(void);
extern char __stack[];

static void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* turns the floating-point unit on */
    __asm__ volatile("dsb; isb");
    _start();
}

static void fault(void) { _Exit(70); }

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {__stack, {reset, fault, fault}};
