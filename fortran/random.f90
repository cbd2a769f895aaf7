!> Standard normal draws from SFC64 bits, exact in law, with no table and almost no branch.
!>
!> A rational function R maps uniforms |u| < 1 - rare to a density that lies wholly under the
!> normal's. The other draws, one in 2000, come from what that leaves: the tails, and a thin gap.
!>
!> The bits and the normals share a file so that the generator's step is inlined.
!> Integer sums here wrap modulo 2**64: compile with -fwrapv.
module spde_random
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: lanes, span, stream_size, seed_stream, fill_words, fill_normals, draw, mend_draws

   !> Generators that run side by side. The same at every SIMD level, so that the draws are too.
   integer(int64), parameter :: lanes = 8
   !> Rows that are drawn before the rare draws among them are mended.
   integer(int64), parameter :: span = 64
   !> A stream is (lane, [a, b, c, counter], [main, spare]). Spare generators serve the rare draws,
   !> each for its own lane, so the sequence does not depend on how calls divide it.
   integer(int64), parameter :: stream_size = lanes*4*2

   !> R(u) = u P(t) / Q(t), t = 1 - u**2, with coefficients from t**0 up. They were fitted so that
   !> 0 < (2 phi(R) R' - 1) sqrt(1 - u) < widest_gap, which tests/test_noise.py checks.
   real(real64), parameter :: p(0:5) = [1.429309417e-8_real64, 1.622703964e-4_real64, &
      3.466590692e-2_real64, 8.322027886e-1_real64, 2.572501780_real64, 5.862689602e-1_real64]
   real(real64), parameter :: q(0:5) = [0.0_real64, 4.579338566e-5_real64, &
      1.238321750e-2_real64, 3.901245356e-1_real64, 1.808749446_real64, 1.0_real64]
   real(real64), parameter :: rare = 5.0e-4_real64, widest_gap = 2.8e-4_real64

contains

   pure subroutine next_word(a, b, c, counter, word)
      integer(int64), intent(inout) :: a, b, c, counter
      integer(int64), intent(out) :: word

      word = a + b + counter
      counter = counter + 1
      a = ieor(b, shiftr(b, 11))
      b = c + shiftl(c, 3)
      ! Adding the word between the halves hides the rotation, which gfortran 12 cannot vectorise.
      c = (shiftl(c, 24) + word) + shiftr(c, 40)
   end subroutine next_word

   !> Uniform on [-1, 1), from the low 52 bits.
   pure real(real64) function signed_uniform(word)
      integer(int64), intent(in) :: word
      integer(int64), parameter :: mantissa = maskr(52, int64), two = transfer(2.0_real64, mantissa)

      signed_uniform = transfer(ior(iand(word, mantissa), two), 1.0_real64) - 3
   end function signed_uniform

   !> SplitMix64's finaliser, a bijection.
   pure integer(int64) function scrambled(word)
      integer(int64), intent(in) :: word

      scrambled = ieor(word, shiftr(word, 30))*(-4658895280553007687_int64)
      scrambled = ieor(scrambled, shiftr(scrambled, 27))*(-7723592293110705685_int64)
      scrambled = ieor(scrambled, shiftr(scrambled, 31))
   end function scrambled

   !> For one key, no two generators of any replications start in the same state.
   pure subroutine seed_stream(key, replication, stream)
      integer(int64), intent(in) :: key(3), replication
      integer(int64), intent(out) :: stream(lanes, 4, 2)
      integer(int64), parameter :: warm_up = 12
      integer(int64) :: discarded(lanes, warm_up), lane, set

      do set = 1, 2
         do lane = 1, lanes
            stream(lane, 1, set) = scrambled(key(1) + replication)
            stream(lane, 2, set) = scrambled(key(2) + stream(lane, 1, set) + lane + lanes*set)
            stream(lane, 3, set) = scrambled(key(3) + stream(lane, 2, set))
            stream(lane, 4, set) = 1
         end do
         call fill_words(stream(:, :, set), warm_up, discarded)
      end do
   end subroutine seed_stream

   pure subroutine fill_words(generators, rows, words)
      integer(int64), intent(inout) :: generators(lanes, 4)
      integer(int64), intent(in) :: rows
      integer(int64), intent(out) :: words(lanes, rows)
      integer(int64) :: row, lane

      do row = 1, rows
         do lane = 1, lanes
            call next_word(generators(lane, 1), generators(lane, 2), generators(lane, 3), &
                           generators(lane, 4), words(lane, row))
         end do
      end do
   end subroutine fill_words

   pure real(real64) function stretched(u)
      real(real64), intent(in) :: u
      real(real64) :: t

      t = 1 - u*u
      stretched = u*(p(0) + t*(p(1) + t*(p(2) + t*(p(3) + t*(p(4) + t*p(5)))))) &
                  /(t*(q(1) + t*(q(2) + t*(q(3) + t*(q(4) + t)))))
   end function stretched

   !> By how much the normal's density exceeds that of R(u), relative to the latter.
   pure real(real64) function gap(u)
      real(real64), intent(in) :: u
      real(real64), parameter :: peak = sqrt(2/acos(-1.0_real64)), degrees(5) = [1, 2, 3, 4, 5]
      real(real64) :: powers(0:5), top, bottom, log_slope
      integer(int64) :: i

      powers(0) = 1
      do i = 1, 5
         powers(i) = powers(i - 1)*(1 - u*u)
      end do
      top = sum(p*powers)
      bottom = sum(q*powers)
      log_slope = sum(degrees*p(1:)*powers(:4))/top - sum(degrees*q(1:)*powers(:4))/bottom
      gap = peak*exp(-(u*top/bottom)**2/2)*(top/bottom)*(1 - 2*u*u*log_slope) - 1
   end function gap

   !> One lane's next draw, which is a standard normal once `mend_draws` has seen it.
   !> `least` starts at 1, and remembers whether any draw was rare.
   pure subroutine draw(a, b, c, counter, least, z)
      integer(int64), intent(inout) :: a, b, c, counter
      real(real64), intent(inout) :: least
      real(real64), intent(out) :: z
      integer(int64) :: word
      real(real64) :: u

      call next_word(a, b, c, counter, word)
      u = signed_uniform(word)
      z = stretched(u)
      least = min(least, 1 - u*u)
   end subroutine draw

   pure subroutine mend_draws(stream, least, rows, z)
      integer(int64), intent(inout) :: stream(lanes, 4, 2)
      real(real64), intent(in) :: least(lanes)
      integer(int64), intent(in) :: rows
      real(real64), intent(inout) :: z(lanes, rows)
      integer(int64) :: lane, row

      ! Every rare draw has 1 - u**2 below this.
      if (count(least <= 2*rare) == 0) return
      do lane = 1, lanes
         if (least(lane) > 2*rare) cycle
         do row = 1, rows
            if (abs(z(lane, row)) > stretched(1 - rare)) then
               call draw_leftover(stream, lane, z(lane, row))
            end if
         end do
      end do
   end subroutine mend_draws

   !> Fill z with `rows` standard normals from each lane.
   pure subroutine fill_normals(stream, rows, z)
      integer(int64), intent(inout) :: stream(lanes, 4, 2)
      integer(int64), intent(in) :: rows
      real(real64), intent(out) :: z(lanes, rows)
      integer(int64) :: a(lanes), b(lanes), c(lanes), counter(lanes), first, last, row, lane
      real(real64) :: least(lanes)

      a = stream(:, 1, 1)
      b = stream(:, 2, 1)
      c = stream(:, 3, 1)
      counter = stream(:, 4, 1)
      do first = 1, rows, span
         last = min(first + span - 1, rows)
         least = 1
         do row = first, last
            !$omp simd
            do lane = 1, lanes
               call draw(a(lane), b(lane), c(lane), counter(lane), least(lane), z(lane, row))
            end do
         end do
         call mend_draws(stream, least, last - first + 1, z(:, first:last))
      end do
      stream(:, 1, 1) = a
      stream(:, 2, 1) = b
      stream(:, 3, 1) = c
      stream(:, 4, 1) = counter
   end subroutine fill_normals

   !> Replace a draw beyond the edge by one from the mass that R leaves, keeping its sign.
   pure subroutine draw_leftover(stream, lane, z)
      integer(int64), intent(inout) :: stream(lanes, 4, 2)
      integer(int64), intent(in) :: lane
      real(real64), intent(inout) :: z
      real(real64) :: u(2), edge, x, v
      logical :: in_tail

      edge = stretched(1 - rare)
      call draw_uniform(stream, lane, v)
      in_tail = v*rare < erfc(edge/sqrt(2.0_real64))
      do
         call draw_uniform(stream, lane, u(1))
         call draw_uniform(stream, lane, u(2))
         if (in_tail) then
            ! Marsaglia's method.
            x = sqrt(edge**2 - 2*log(u(1)))
            if (u(2)*x < edge) exit
         else
            v = 1 - (1 - sqrt(rare))*u(1)
            x = stretched(1 - v*v)
            if (u(2)*widest_gap < v*gap(1 - v*v)) exit
         end if
      end do
      z = sign(x, z)
   end subroutine draw_leftover

   !> Uniform on (0, 1], from a lane's spare generator.
   pure subroutine draw_uniform(stream, lane, u)
      integer(int64), intent(inout) :: stream(lanes, 4, 2)
      integer(int64), intent(in) :: lane
      real(real64), intent(out) :: u
      integer(int64) :: word

      call next_word(stream(lane, 1, 2), stream(lane, 2, 2), stream(lane, 3, 2), &
                     stream(lane, 4, 2), word)
      u = (1 - signed_uniform(word))/2
   end subroutine draw_uniform

end module spde_random
