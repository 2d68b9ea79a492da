	.att_syntax
	.file	""
	.section	.ltext,"axl",@progbits
	.globl	loop_while
	.prefalign	4, .Lfunc_end0, nop
	.type	loop_while,@function
loop_while:
	endbr64
	pushq	%rbp
	pushq	%r15
	pushq	%r14
	pushq	%r13
	pushq	%r12
	pushq	%rbx
	subq	$664, %rsp
	movq	%rdi, %rdx
	movq	(%rdi), %rcx
	movq	8(%rdi), %rax
	movq	%rax, -40(%rsp)
	movq	16(%rdi), %r8
	movq	24(%rdi), %rax
	movq	%rax, 552(%rsp)
	movq	32(%rdi), %rax
	movq	%rax, 608(%rsp)
	movl	40(%rdi), %edi
	movl	44(%rdx), %eax
	movl	%eax, -108(%rsp)
	movq	240(%rdx), %r9
	movq	248(%rdx), %r10
	movq	(%rsi), %rax
	movq	%r9, %r11
	imulq	%rax, %r11
	addq	80(%rdx), %r11
	movq	8(%rsi), %rbx
	imulq	%r10, %rbx
	addq	88(%rdx), %rbx
	movq	256(%rdx), %r14
	movq	16(%rsi), %r15
	imulq	%r14, %r15
	addq	96(%rdx), %r15
	movslq	48(%rdx), %r12
	movl	52(%rdx), %ebp
	movl	56(%rdx), %esi
	movslq	60(%rdx), %r13
	movl	64(%rdx), %edx
	movl	%edx, -76(%rsp)
	movq	%r11, 528(%rsp)
	addq	%r11, %r9
	movq	%r9, 648(%rsp)
	movl	%ebp, %r9d
	movq	%rbx, 520(%rsp)
	addq	%rbx, %r10
	movq	%r10, 536(%rsp)
	movq	%r15, 176(%rsp)
	addq	%r15, %r14
	movq	%r14, 512(%rsp)
	cltq
	movl	%edi, %r10d
	andl	$1, %r10d
	movl	%r10d, %edx
	xorl	$1, %edx
	leaq	(%rdx,%rax,2), %rdx
	movq	%rdi, 656(%rsp)
	incl	%edi
	movl	%edi, 172(%rsp)
	andl	$1, %edi
	leaq	(%rdi,%rax,2), %rdi
	leaq	(%rax,%rax), %r11
	movq	%r10, 584(%rsp)
	leaq	(%r10,%rax,2), %r10
	movq	%r10, %rbx
	imulq	%r12, %rbx
	imulq	%r13, %r10
	movq	%rdx, %rax
	imulq	%r12, %rax
	movq	%r13, 416(%rsp)
	imulq	%r13, %rdx
	leaq	(%r8,%rdx,4), %rdx
	movq	%rdx, 600(%rsp)
	leaq	(%rcx,%rax,4), %rdx
	movq	%rdx, 632(%rsp)
	leaq	20(%rcx,%rax,4), %rdx
	movq	%rdx, 400(%rsp)
	leaq	24(%rcx,%rax,4), %rdx
	movq	%rdx, 392(%rsp)
	leaq	28(%rcx,%rax,4), %rdx
	movq	%rdx, 384(%rsp)
	leaq	32(%rcx,%rax,4), %rdx
	movq	%rdx, 376(%rsp)
	leaq	36(%rcx,%rax,4), %rdx
	movq	%rdx, 368(%rsp)
	leaq	40(%rcx,%rax,4), %rdx
	movq	%rdx, 360(%rsp)
	leaq	44(%rcx,%rax,4), %rdx
	movq	%rdx, 352(%rsp)
	leaq	48(%rcx,%rax,4), %rdx
	movq	%rdx, 344(%rsp)
	leaq	52(%rcx,%rax,4), %rdx
	movq	%rdx, 336(%rsp)
	leaq	56(%rcx,%rax,4), %rdx
	movq	%rdx, 328(%rsp)
	leaq	60(%rcx,%rax,4), %rdx
	movq	%rdx, 320(%rsp)
	leaq	64(%rcx,%rax,4), %rdx
	movq	%rdx, 312(%rsp)
	leaq	68(%rcx,%rax,4), %rdx
	movq	%rdx, 304(%rsp)
	leaq	72(%rcx,%rax,4), %rax
	movq	%rax, 296(%rsp)
	movq	%r11, 408(%rsp)
	imulq	%r12, %r11
	movq	%r11, 560(%rsp)
	movq	%r12, 616(%rsp)
	imulq	%r12, %rdi
	movq	%rdi, 640(%rsp)
	leaq	(%rcx,%rbx,4), %rax
	movq	%rax, 464(%rsp)
	movq	%rsi, 504(%rsp)
	leal	-1(%rsi), %edx
	movl	%edx, -112(%rsp)
	leaq	20(%rcx,%rbx,4), %rdx
	movq	%rdx, 288(%rsp)
	leaq	24(%rcx,%rbx,4), %rdx
	movq	%rdx, 280(%rsp)
	leaq	28(%rcx,%rbx,4), %rdx
	movq	%rdx, 272(%rsp)
	leaq	32(%rcx,%rbx,4), %rdx
	movq	%rdx, 264(%rsp)
	leaq	36(%rcx,%rbx,4), %rdx
	movq	%rdx, 256(%rsp)
	leaq	40(%rcx,%rbx,4), %rdx
	movq	%rdx, 248(%rsp)
	leaq	44(%rcx,%rbx,4), %rdx
	movq	%rdx, 240(%rsp)
	movq	%r8, 624(%rsp)
	movq	%r10, 576(%rsp)
	leaq	(%r8,%r10,4), %rdx
	movq	%rdx, 592(%rsp)
	leaq	48(%rcx,%rbx,4), %rax
	movq	%rax, 232(%rsp)
	leaq	52(%rcx,%rbx,4), %rax
	movq	%rax, 224(%rsp)
	leaq	56(%rcx,%rbx,4), %rax
	movq	%rax, 216(%rsp)
	leaq	60(%rcx,%rbx,4), %rax
	movq	%rax, 208(%rsp)
	leaq	64(%rcx,%rbx,4), %rax
	movq	%rax, 200(%rsp)
	leaq	68(%rcx,%rbx,4), %rax
	movq	%rax, 192(%rsp)
	movq	%rcx, 496(%rsp)
	movq	%rbx, 568(%rsp)
	leaq	72(%rcx,%rbx,4), %rax
	movq	%rax, 184(%rsp)
	xorl	%ebx, %ebx
	movl	%ebp, -104(%rsp)
	jmp	.LBB0_1
	.p2align	4
.LBB0_52:
	movq	176(%rsp), %rax
	incq	%rax
	movq	%rax, 176(%rsp)
	cmpq	512(%rsp), %rax
	je	.LBB0_53
.LBB0_1:
	movq	520(%rsp), %rax
	jmp	.LBB0_2
	.p2align	4
.LBB0_51:
	movq	544(%rsp), %rax
	incq	%rax
	cmpq	536(%rsp), %rax
	je	.LBB0_52
.LBB0_2:
	movq	%rax, 544(%rsp)
	movq	528(%rsp), %rsi
	movq	$0, -88(%rsp)
	jmp	.LBB0_3
	.p2align	4
.LBB0_50:
	incq	%rsi
	incq	-88(%rsp)
	cmpq	648(%rsp), %rsi
	je	.LBB0_51
.LBB0_3:
	cmpl	$0, 656(%rsp)
	je	.LBB0_4
	movq	464(%rsp), %rax
	movl	(%rax), %r10d
	leal	-1(%r10), %eax
	cmpl	$3, %eax
	movq	%rsi, 160(%rsp)
	jae	.LBB0_7
	movq	464(%rsp), %rax
	movl	16(%rax), %esi
	movl	12(%rax), %r14d
	movl	4(%rax), %edi
	movl	8(%rax), %r12d
	movq	592(%rsp), %rax
	movq	-88(%rsp), %rcx
	leaq	(%rax,%rcx,4), %rdx
	movq	%rdx, 488(%rsp)
	leaq	64(%rax,%rcx,4), %rdx
	movq	%rdx, 480(%rsp)
	leaq	128(%rax,%rcx,4), %rdx
	movq	%rdx, 472(%rsp)
	leaq	192(%rax,%rcx,4), %rax
	movq	%rax, 432(%rsp)
	movq	600(%rsp), %rax
	leaq	(%rax,%rcx,4), %rdx
	movq	%rdx, 456(%rsp)
	leaq	64(%rax,%rcx,4), %rdx
	movq	%rdx, 448(%rsp)
	leaq	128(%rax,%rcx,4), %rdx
	movq	%rdx, 440(%rsp)
	leaq	192(%rax,%rcx,4), %rax
	movq	%rax, 424(%rsp)
	cmpl	$1, %r10d
	jne	.LBB0_11
	movl	%r14d, -116(%rsp)
	leal	1(%rsi), %eax
	movl	%eax, -124(%rsp)
	xorl	%r10d, %r10d
	movq	296(%rsp), %rax
	movq	%rax, 88(%rsp)
	movq	304(%rsp), %rax
	movq	%rax, 80(%rsp)
	movq	312(%rsp), %rax
	movq	%rax, 72(%rsp)
	movq	320(%rsp), %rax
	movq	%rax, 64(%rsp)
	movq	328(%rsp), %rax
	movq	%rax, 56(%rsp)
	movq	336(%rsp), %rax
	movq	%rax, 24(%rsp)
	movq	344(%rsp), %rax
	movq	%rax, -8(%rsp)
	movq	352(%rsp), %rax
	movq	%rax, 96(%rsp)
	movq	360(%rsp), %rax
	movq	%rax, -72(%rsp)
	movq	368(%rsp), %rdx
	movq	376(%rsp), %r11
	movq	384(%rsp), %rbp
	movq	392(%rsp), %rax
	movq	%rax, -24(%rsp)
	movq	400(%rsp), %rax
	movq	%rax, -32(%rsp)
	movq	184(%rsp), %rax
	movq	%rax, 48(%rsp)
	movq	192(%rsp), %rax
	movq	%rax, 40(%rsp)
	movq	200(%rsp), %rax
	movq	%rax, 32(%rsp)
	movq	208(%rsp), %rax
	movq	%rax, 16(%rsp)
	movq	216(%rsp), %rax
	movq	%rax, 8(%rsp)
	movq	224(%rsp), %rax
	movq	%rax, (%rsp)
	movq	232(%rsp), %rax
	movq	%rax, -16(%rsp)
	movq	240(%rsp), %rax
	movq	%rax, 152(%rsp)
	movq	248(%rsp), %rax
	movq	%rax, 144(%rsp)
	movq	256(%rsp), %rax
	movq	%rax, 136(%rsp)
	movq	264(%rsp), %rax
	movq	%rax, 128(%rsp)
	movq	272(%rsp), %rax
	movq	%rax, 120(%rsp)
	movq	280(%rsp), %rax
	movq	%rax, 112(%rsp)
	movq	288(%rsp), %rax
	movq	%rax, 104(%rsp)
	movl	-108(%rsp), %r13d
	xorl	%r9d, %r9d
	xorl	%r14d, %r14d
	xorl	%r15d, %r15d
	movl	-112(%rsp), %r8d
	jmp	.LBB0_16
	.p2align	4
.LBB0_4:
	movq	-40(%rsp), %rax
	movl	8(%rax), %r14d
	movl	(%rax), %ecx
	movl	4(%rax), %r12d
	testl	%r9d, %r9d
	jle	.LBB0_47
	movl	%ecx, -120(%rsp)
	movq	%rsi, 160(%rsp)
	movq	408(%rsp), %rdi
	imulq	416(%rsp), %rdi
	xorl	%eax, %eax
	movq	560(%rsp), %rdx
	jmp	.LBB0_9
	.p2align	4
.LBB0_7:
	xorl	%esi, %esi
	movq	-40(%rsp), %rax
	movl	8(%rax), %r14d
	movl	(%rax), %ecx
	movl	%ecx, -120(%rsp)
	movl	4(%rax), %r12d
	testl	%r9d, %r9d
	jle	.LBB0_41
	movq	576(%rsp), %rdi
	movq	568(%rsp), %rdx
	movq	584(%rsp), %rax
	testl	%r10d, %r10d
	jne	.LBB0_41
.LBB0_9:
	movl	%r14d, -116(%rsp)
	movq	496(%rsp), %rcx
	leaq	20(%rcx,%rdx,4), %rsi
	movq	%rsi, 104(%rsp)
	leaq	24(%rcx,%rdx,4), %rsi
	movq	%rsi, 112(%rsp)
	leaq	28(%rcx,%rdx,4), %rsi
	movq	%rsi, 120(%rsp)
	leaq	32(%rcx,%rdx,4), %rsi
	movq	%rsi, 128(%rsp)
	leaq	36(%rcx,%rdx,4), %rsi
	movq	%rsi, 136(%rsp)
	leaq	40(%rcx,%rdx,4), %rsi
	movq	%rsi, 144(%rsp)
	leaq	44(%rcx,%rdx,4), %rsi
	movq	%rsi, 152(%rsp)
	movq	624(%rsp), %r8
	leaq	(%r8,%rdi,4), %rdi
	leaq	48(%rcx,%rdx,4), %rsi
	movq	%rsi, -16(%rsp)
	leaq	52(%rcx,%rdx,4), %rsi
	movq	%rsi, (%rsp)
	leaq	56(%rcx,%rdx,4), %rsi
	movq	%rsi, 8(%rsp)
	leaq	60(%rcx,%rdx,4), %rsi
	movq	%rsi, 16(%rsp)
	leaq	64(%rcx,%rdx,4), %rsi
	movq	%rsi, 32(%rsp)
	leaq	68(%rcx,%rdx,4), %rsi
	movq	%rsi, 40(%rsp)
	leaq	72(%rcx,%rdx,4), %rdx
	movq	%rdx, 48(%rsp)
	movq	-88(%rsp), %rsi
	leaq	(%rdi,%rsi,4), %rdx
	movq	%rdx, 488(%rsp)
	leaq	64(%rdi,%rsi,4), %rdx
	movq	%rdx, 480(%rsp)
	leaq	128(%rdi,%rsi,4), %rdx
	movq	%rdx, 472(%rsp)
	leaq	192(%rdi,%rsi,4), %rdx
	movq	%rdx, 432(%rsp)
	xorl	$1, %eax
	addq	408(%rsp), %rax
	movq	%rax, %rdx
	imulq	616(%rsp), %rdx
	imulq	416(%rsp), %rax
	leaq	(%r8,%rax,4), %rax
	leaq	20(%rcx,%rdx,4), %rdi
	movq	%rdi, -32(%rsp)
	leaq	24(%rcx,%rdx,4), %rdi
	movq	%rdi, -24(%rsp)
	leaq	28(%rcx,%rdx,4), %rbp
	leaq	32(%rcx,%rdx,4), %r11
	leaq	36(%rcx,%rdx,4), %r8
	leaq	40(%rcx,%rdx,4), %rdi
	movq	%rdi, -72(%rsp)
	leaq	44(%rcx,%rdx,4), %rdi
	movq	%rdi, 96(%rsp)
	leaq	48(%rcx,%rdx,4), %rdi
	movq	%rdi, -8(%rsp)
	leaq	52(%rcx,%rdx,4), %rdi
	movq	%rdi, 24(%rsp)
	leaq	56(%rcx,%rdx,4), %rdi
	movq	%rdi, 56(%rsp)
	leaq	60(%rcx,%rdx,4), %rdi
	movq	%rdi, 64(%rsp)
	leaq	64(%rcx,%rdx,4), %rdi
	movq	%rdi, 72(%rsp)
	leaq	68(%rcx,%rdx,4), %rdi
	movq	%rdi, 80(%rsp)
	leaq	72(%rcx,%rdx,4), %rcx
	movq	%r8, %rdx
	movq	%rcx, 88(%rsp)
	leaq	(%rax,%rsi,4), %rcx
	movq	%rcx, 456(%rsp)
	leaq	64(%rax,%rsi,4), %rcx
	movq	%rcx, 448(%rsp)
	leaq	128(%rax,%rsi,4), %rcx
	movq	%rcx, 440(%rsp)
	leaq	192(%rax,%rsi,4), %rax
	movq	%rax, 424(%rsp)
	movl	$1, -124(%rsp)
	xorl	%r10d, %r10d
	movl	-108(%rsp), %r13d
	xorl	%r9d, %r9d
	xorl	%r14d, %r14d
	xorl	%r15d, %r15d
	movl	-112(%rsp), %r8d
	xorl	%esi, %esi
	movl	-120(%rsp), %edi
	jmp	.LBB0_16
.LBB0_11:
	movl	%edi, -120(%rsp)
	movq	296(%rsp), %rax
	movq	%rax, 88(%rsp)
	movq	304(%rsp), %rax
	movq	%rax, 80(%rsp)
	movq	312(%rsp), %rax
	movq	%rax, 72(%rsp)
	movq	320(%rsp), %rax
	movq	%rax, 64(%rsp)
	movq	328(%rsp), %rax
	movq	%rax, 56(%rsp)
	movq	336(%rsp), %rax
	movq	%rax, 24(%rsp)
	movq	344(%rsp), %rax
	movq	%rax, -8(%rsp)
	movq	352(%rsp), %rax
	movq	%rax, 96(%rsp)
	movq	360(%rsp), %rax
	movq	%rax, -72(%rsp)
	movq	368(%rsp), %rdx
	movq	376(%rsp), %r11
	movq	384(%rsp), %rbp
	movq	392(%rsp), %rax
	movq	%rax, -24(%rsp)
	movq	400(%rsp), %rax
	movq	%rax, -32(%rsp)
	movq	184(%rsp), %rax
	movq	%rax, 48(%rsp)
	movq	192(%rsp), %rax
	movq	%rax, 40(%rsp)
	movq	200(%rsp), %rax
	movq	%rax, 32(%rsp)
	movq	208(%rsp), %rax
	movq	%rax, 16(%rsp)
	movq	216(%rsp), %rax
	movq	%rax, 8(%rsp)
	movq	224(%rsp), %rax
	movq	%rax, (%rsp)
	movq	232(%rsp), %rax
	movq	%rax, -16(%rsp)
	movq	240(%rsp), %rax
	movq	%rax, 152(%rsp)
	movq	248(%rsp), %rax
	movq	%rax, 144(%rsp)
	movq	256(%rsp), %rax
	movq	%rax, 136(%rsp)
	movq	264(%rsp), %rax
	movq	%rax, 128(%rsp)
	movq	272(%rsp), %rax
	movq	%rax, 120(%rsp)
	movq	280(%rsp), %rax
	movq	%rax, 112(%rsp)
	movq	288(%rsp), %rax
	movq	%rax, 104(%rsp)
	movl	-108(%rsp), %r13d
.LBB0_12:
	movl	%r14d, -116(%rsp)
	leal	1(%rsi), %eax
	testl	%r10d, %r10d
	cmovnel	%ebx, %eax
	movl	%eax, -124(%rsp)
	movl	$0, %r8d
	cmovel	-112(%rsp), %r8d
	movl	-120(%rsp), %edi
	movq	%rdx, -48(%rsp)
	movq	%r11, -56(%rsp)
	movq	%rbp, -64(%rsp)
	je	.LBB0_15
	.p2align	4
	cmpl	$2, %r10d
	jne	.LBB0_22
	movq	104(%rsp), %rax
	movl	(%rax), %edi
	movq	112(%rsp), %rax
	movl	(%rax), %r12d
	movq	120(%rsp), %rax
	movl	(%rax), %eax
	movl	%eax, -116(%rsp)
	movq	128(%rsp), %rax
	movl	(%rax), %esi
	movq	136(%rsp), %rax
	movl	(%rax), %eax
	movl	%eax, -124(%rsp)
	movq	144(%rsp), %rax
	movl	(%rax), %r8d
	movq	152(%rsp), %rax
	movl	(%rax), %r15d
	movq	488(%rsp), %rcx
	movl	(%rcx), %r14d
	movq	480(%rsp), %rcx
	movl	(%rcx), %r9d
	movq	472(%rsp), %rcx
	movl	(%rcx), %r10d
	jmp	.LBB0_16
	.p2align	4
.LBB0_15:
	movl	%r10d, %r9d
	movl	%r10d, %r14d
	movl	%r10d, %r15d
.LBB0_16:
	movl	%r13d, -96(%rsp)
	movq	%rbp, -64(%rsp)
	movq	%r11, -56(%rsp)
	movq	%rdx, -48(%rsp)
	movl	%r12d, -100(%rsp)
	movl	%edi, -120(%rsp)
	movl	%r10d, %ebp
	xorl	%r10d, %r10d
	.p2align	4
.LBB0_17:
	movl	%r9d, %r11d
	movl	%ebp, %ecx
	movq	-88(%rsp), %rdx
	movq	%r15, %rax
	addl	%r15d, %edx
	cmpl	%r8d, %edx
	movl	%r8d, %r13d
	cmovll	%edx, %r8d
	leal	(%r8,%r8,2), %r8d
	movslq	%r8d, %rbx
	movq	-40(%rsp), %rbp
	movl	(%rbp,%rbx,4), %r15d
	movl	4(%rbp,%rbx,4), %r9d
	movl	%r15d, %r12d
	imull	-120(%rsp), %r12d
	movl	%r9d, %r8d
	imull	-100(%rsp), %r8d
	movl	8(%rbp,%rbx,4), %ebp
	movl	%ebp, %ebx
	imull	-116(%rsp), %ebx
	addl	%r8d, %ebx
	movq	%rsi, %rdi
	addl	%esi, %r12d
	addl	%ebx, %r12d
	movl	%r12d, %r8d
	negl	%r8d
	cmovsl	%r12d, %r8d
	movq	%r8, %rbx
	movl	$3435973837, %esi
	imulq	%rsi, %rbx
	shrq	$34, %rbx
	leal	(%rbx,%rbx,4), %ebx
	subl	%ebx, %r8d
	movl	%r8d, %ebx
	negl	%ebx
	testl	%r12d, %r12d
	movl	%r14d, %r12d
	cmovnsl	%r8d, %ebx
	leal	5(%rbx), %r14d
	testl	%ebx, %ebx
	cmovnsl	%ebx, %r14d
	imull	%r14d, %ebp
	movq	504(%rsp), %rsi
	cmpl	%esi, %edx
	movl	$0, %r8d
	cmovgel	%r8d, %ebp
	imull	%r14d, %r9d
	cmpl	%esi, %edx
	cmovgel	%r8d, %r9d
	imull	%r15d, %r14d
	cmpl	%esi, %edx
	movl	$0, %ebx
	cmovgel	%r8d, %r14d
	addl	%r12d, %r14d
	addl	%r11d, %r9d
	movl	%r10d, %r8d
	addl	$16, %eax
	addl	%ecx, %ebp
	movq	%rax, %r15
	cmpl	%esi, %eax
	setl	%cl
	movl	-96(%rsp), %esi
	addl	$-161, %esi
	testl	%r10d, %r10d
	sete	%dl
	andb	%cl, %dl
	movl	$-2, %ecx
	cmovnel	%ecx, %r10d
	movl	%esi, -96(%rsp)
	testl	%esi, %esi
	cmovgl	%r8d, %r10d
	jle	.LBB0_18
	testb	%dl, %dl
	movq	%rdi, %rsi
	movl	%r13d, %r8d
	jne	.LBB0_17
	movl	-120(%rsp), %edi
	movl	-100(%rsp), %r12d
	movl	-124(%rsp), %edx
	jmp	.LBB0_21
	.p2align	4
.LBB0_18:
	movl	-120(%rsp), %ecx
	movl	-100(%rsp), %r12d
	movq	%rdi, %rsi
	movl	%ecx, %edi
	movl	-124(%rsp), %edx
	movl	%r13d, %r8d
.LBB0_21:
	movl	-96(%rsp), %r13d
	movq	%r15, %rax
	cmpl	$3, %r10d
	je	.LBB0_28
.LBB0_24:
	testl	%r10d, %r10d
	je	.LBB0_27
	movl	%r8d, %r15d
	cmpl	$-2, %r10d
	jne	.LBB0_35
	movq	-32(%rsp), %rcx
	movl	%edi, (%rcx)
	movq	-24(%rsp), %rcx
	movl	%r12d, (%rcx)
	movl	$-2, %r10d
	movl	%edx, -124(%rsp)
	movq	%rax, -96(%rsp)
	movq	456(%rsp), %rcx
	movq	%rsi, %rdi
	movq	448(%rsp), %rsi
	movq	440(%rsp), %r11
	movq	96(%rsp), %r12
	movl	%r15d, %r8d
	movq	-96(%rsp), %r15
	jmp	.LBB0_44
	.p2align	4
.LBB0_22:
	xorl	%eax, %eax
	xorl	%r14d, %r14d
	xorl	%r9d, %r9d
	xorl	%ebp, %ebp
	movl	-124(%rsp), %edx
	cmpl	$3, %r10d
	jne	.LBB0_24
.LBB0_28:
	movq	-16(%rsp), %rax
	movl	(%rax), %r12d
	movq	(%rsp), %rax
	movl	(%rax), %eax
	movl	%eax, -124(%rsp)
	movq	8(%rsp), %rax
	movl	(%rax), %r8d
	movq	16(%rsp), %rax
	movl	(%rax), %r9d
	movq	32(%rsp), %rax
	movl	(%rax), %ebp
	movq	40(%rsp), %rax
	movl	(%rax), %edi
	movq	48(%rsp), %rax
	movl	(%rax), %edx
	movq	432(%rsp), %rax
	movl	(%rax), %r14d
	jmp	.LBB0_29
	.p2align	4
.LBB0_27:
	movl	%edx, -124(%rsp)
	movl	%r14d, %edx
	negl	%edx
	cmovsl	%r14d, %edx
	movabsq	$2635249153617166336, %rax
	mulxq	%rax, %rax, %rax
	leal	(,%rax,8), %ecx
	subl	%ecx, %eax
	addl	%edx, %eax
	movl	%eax, %ecx
	negl	%ecx
	testl	%r14d, %r14d
	cmovnsl	%eax, %ecx
	leal	7(%rcx), %edi
	testl	%ecx, %ecx
	cmovnsl	%ecx, %edi
	xorl	%edx, %edx
	movl	-76(%rsp), %r14d
.LBB0_29:
	xorl	%r10d, %r10d
	.p2align	4
.LBB0_30:
	movl	%r14d, %eax
	movq	-88(%rsp), %rcx
	addl	%edx, %ecx
	cmpl	%r8d, %ecx
	movl	%r8d, %r15d
	cmovll	%ecx, %r8d
	addl	$16, %edx
	leal	(%r8,%r8,2), %r8d
	movslq	%r8d, %r8
	movq	-40(%rsp), %r11
	movl	(%r11,%r8,4), %r14d
	imull	%r12d, %r14d
	cmpl	%r14d, %eax
	cmovgl	%eax, %r14d
	movq	504(%rsp), %rsi
	cmpl	%esi, %ecx
	cmovgel	%eax, %r14d
	cmpl	%esi, %edx
	setl	%cl
	testl	%r10d, %r10d
	sete	%al
	movl	$-3, %r8d
	andb	%cl, %al
	jne	.LBB0_32
	movl	%r10d, %r8d
.LBB0_32:
	addl	$-49, %r13d
	testl	%r13d, %r13d
	cmovlel	%r8d, %r10d
	jle	.LBB0_33
	testb	%al, %al
	movl	%r15d, %r8d
	jne	.LBB0_30
.LBB0_33:
	movl	%ebp, %eax
	movl	%r9d, %r8d
	movl	-124(%rsp), %ecx
	movl	%ecx, %esi
	movl	%edx, %r9d
	movl	%r14d, %ebp
	cmpl	$-3, %r10d
	je	.LBB0_43
.LBB0_37:
	testl	%r10d, %r10d
	jne	.LBB0_40
	addl	%ebp, %edi
	movl	%edi, -120(%rsp)
	movl	%r8d, %edx
	negl	%edx
	cmovsl	%r8d, %edx
	movabsq	$2635249153617166336, %rcx
	movq	%rsi, %r9
	movq	%rcx, %rsi
	mulxq	%rcx, %rcx, %rcx
	leal	(,%rcx,8), %edi
	subl	%edi, %ecx
	addl	%edx, %ecx
	movl	%ecx, %edx
	negl	%edx
	testl	%r8d, %r8d
	cmovnsl	%ecx, %edx
	leal	7(%rdx), %r12d
	testl	%edx, %edx
	cmovnsl	%edx, %r12d
	addl	%ebp, %r12d
	movl	%eax, %edx
	negl	%edx
	cmovsl	%eax, %edx
	mulxq	%rsi, %rcx, %rcx
	movq	%r9, %rsi
	leal	(,%rcx,8), %edi
	subl	%edi, %ecx
	addl	%edx, %ecx
	movl	%ecx, %edx
	negl	%edx
	testl	%eax, %eax
	cmovnsl	%ecx, %edx
	leal	7(%rdx), %r14d
	testl	%edx, %edx
	cmovnsl	%edx, %r14d
	addl	%ebp, %r14d
	movl	-104(%rsp), %r9d
	cmpl	%r9d, %esi
	setl	%al
	addl	$-250, %r13d
	testl	%r13d, %r13d
	setle	%cl
	andb	%al, %cl
	movzbl	%cl, %r10d
	negl	%r10d
	testl	%r13d, %r13d
	jle	.LBB0_41
	cmpl	%r9d, %esi
	movq	-48(%rsp), %rdx
	movq	-56(%rsp), %r11
	movq	-64(%rsp), %rbp
	jl	.LBB0_12
	jmp	.LBB0_41
	.p2align	4
.LBB0_40:
	movl	$0, -120(%rsp)
	xorl	%r12d, %r12d
	xorl	%r14d, %r14d
	movl	-104(%rsp), %r9d
.LBB0_41:
	movq	%rsi, %rcx
	cmpl	$-4, %r10d
	movq	160(%rsp), %rsi
	jbe	.LBB0_46
	movl	-120(%rsp), %edx
	jmp	.LBB0_45
	.p2align	4
.LBB0_46:
	testl	%r10d, %r10d
	movl	-120(%rsp), %ecx
	jne	.LBB0_48
.LBB0_47:
	movq	552(%rsp), %rax
	movl	%ecx, (%rax)
	movl	%r12d, 4(%rax)
	movl	%r14d, 8(%rax)
	xorl	%r10d, %r10d
	jmp	.LBB0_48
	.p2align	4
.LBB0_35:
	xorl	%edi, %edi
	xorl	%eax, %eax
	xorl	%r8d, %r8d
	movl	%edx, %esi
	xorl	%r9d, %r9d
	movl	-76(%rsp), %ebp
	cmpl	$-3, %r10d
	jne	.LBB0_37
.LBB0_43:
	movl	%r12d, -116(%rsp)
	movq	-8(%rsp), %rcx
	movq	%rcx, -64(%rsp)
	movq	24(%rsp), %rcx
	movq	%rcx, -56(%rsp)
	movl	%r15d, -124(%rsp)
	movq	56(%rsp), %rcx
	movq	%rcx, -48(%rsp)
	movq	64(%rsp), %rcx
	movq	%rcx, -72(%rsp)
	movq	72(%rsp), %r12
	movl	%edi, %r14d
	movq	80(%rsp), %rcx
	movq	%rsi, %rdi
	movq	88(%rsp), %rsi
	movq	424(%rsp), %r11
	movl	%edi, %edx
	movq	%rax, %r15
.LBB0_44:
	movl	-116(%rsp), %eax
	movq	-64(%rsp), %r13
	movl	%eax, (%r13)
	movq	-56(%rsp), %rax
	movl	%edi, (%rax)
	movl	-124(%rsp), %eax
	movq	-48(%rsp), %rdi
	movl	%eax, (%rdi)
	movq	-72(%rsp), %rax
	movl	%r8d, (%rax)
	movl	%r15d, (%r12)
	movl	%r14d, (%rcx)
	movl	%r9d, (%rsi)
	movl	%ebp, (%r11)
	xorl	%r14d, %r14d
	movl	%edx, %ecx
	xorl	%r12d, %r12d
	xorl	%edx, %edx
	movl	-104(%rsp), %r9d
	movq	160(%rsp), %rsi
.LBB0_45:
	movq	632(%rsp), %rax
	movl	%edx, 4(%rax)
	movl	%r12d, 8(%rax)
	movl	%r14d, 12(%rax)
	movl	%ecx, 16(%rax)
.LBB0_48:
	movl	%r10d, %eax
	negl	%eax
	testl	%r10d, %r10d
	movl	$1073741824, %ecx
	cmovnsl	%ecx, %eax
	movq	496(%rsp), %rcx
	movq	640(%rsp), %rdx
	movl	%eax, (%rcx,%rdx,4)
	jns	.LBB0_50
	movq	608(%rsp), %rax
	movl	172(%rsp), %ecx
	movl	%ecx, (%rax)
	jmp	.LBB0_50
.LBB0_53:
	addq	$664, %rsp
	popq	%rbx
	popq	%r12
	popq	%r13
	popq	%r14
	popq	%r15
	popq	%rbp
	retq
.Lfunc_end0:
	.size	loop_while, .Lfunc_end0-loop_while

	.section	".note.GNU-stack","",@progbits
